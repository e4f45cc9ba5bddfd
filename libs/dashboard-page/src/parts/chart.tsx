import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import type { Calls, PolicySummary } from '../server.js';
import { number, timeOfDay } from '../words.js';

const MINUTE = 60_000;
const compact = new Intl.NumberFormat('en', { notation: 'compact' });

/** Admitted and rejected calls for each minute, as stacked bars. */
export function Chart({ policy, height }: { policy: PolicySummary; height: number }) {
  const { start, minutes, calls } = policy;
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const [pointedAt, setPointedAt] = useState<number>();

  useLayoutEffect(() => {
    const element = box.current!;
    const chart = (plot.current = new uPlot(
      optionsFor(element, height, setPointedAt),
      [[], [], [], []],
      element,
    ));
    const resizes = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height }));
    resizes.observe(element);
    const scheme = matchMedia('(prefers-color-scheme: dark)');
    const repaint = () => chart.redraw();
    scheme.addEventListener('change', repaint);
    return () => {
      resizes.disconnect();
      scheme.removeEventListener('change', repaint);
      chart.destroy();
    };
  }, [height]);

  useLayoutEffect(() => {
    // Each series is drawn over the one before, and so holds all that lies below it too.
    plot.current!.setData([
      minutes.map((_, at) => start + at * MINUTE),
      minutes.map(({ admitted, rejected, shadowed }) =>
        rejected > 0 ? admitted + shadowed + rejected : null,
      ),
      minutes.map(({ admitted, shadowed }) => (shadowed > 0 ? admitted + shadowed : null)),
      minutes.map(({ admitted }) => admitted),
    ]);
  }, [start, minutes, height]);

  const pointed = pointedAt === undefined ? undefined : minutes[pointedAt];
  return (
    <figure>
      <div
        ref={box}
        // The chart is drawn a moment later, and must not move what is below it then.
        style={{ height: `${height}px` }}
        role="img"
        aria-label={`Calls per minute in the last hour, at most ${number(peakOf(minutes))}`}
      />
      <figcaption>
        <span class="muted">
          {pointed ? `At ${timeOfDay(start + pointedAt! * MINUTE)}` : 'Last hour'}
        </span>
        <Totals calls={pointed ?? calls} />
      </figcaption>
    </figure>
  );
}

export function Totals({ calls: { admitted, rejected, shadowed } }: { calls: Calls }) {
  return (
    <>
      <span class="series admitted">
        <b>{number(admitted)}</b> admitted
      </span>
      {(shadowed === 0 || rejected > 0) && (
        <span class="series rejected">
          <b>{number(rejected)}</b> rejected
        </span>
      )}
      {shadowed > 0 && (
        <span class="series shadowed">
          <b>{number(shadowed)}</b> would be rejected
        </span>
      )}
    </>
  );
}

function peakOf(minutes: Calls[]): number {
  return Math.max(
    ...minutes.map(({ admitted, rejected, shadowed }) => admitted + rejected + shadowed),
  );
}

function optionsFor(
  element: HTMLElement,
  height: number,
  onPoint: (at?: number) => void,
): uPlot.Options {
  const colour = (name: string) => () => getComputedStyle(element).getPropertyValue(`--${name}`);
  const axis = {
    stroke: colour('muted'),
    font: '11px system-ui, sans-serif',
    ticks: { show: false },
  };
  const bars = (name: string) => ({
    fill: colour(name),
    width: 0,
    paths: uPlot.paths.bars!({ size: [0.75, 24] }),
    points: { show: false },
  });
  return {
    width: element.clientWidth,
    height,
    ms: 1,
    padding: [8, 14, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    scales: {
      x: { range: (_, first, last) => [first - MINUTE / 2, last + MINUTE / 2] },
      y: { range: (_, __, most) => [0, Math.max(4, most * 1.1)] },
    },
    axes: [
      {
        ...axis,
        size: 24,
        space: 64,
        grid: { show: false },
        values: (_, times) => times.map(timeOfDay),
      },
      {
        ...axis,
        size: 40,
        space: 24,
        incrs: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) =>
          [1, 2, 5].map((step) => step * 10 ** power),
        ),
        grid: { stroke: colour('line'), width: 1 },
        values: (_, counts) => counts.map((count) => compact.format(count)),
      },
    ],
    series: [{}, bars('rejected'), bars('shadowed'), bars('admitted')],
    hooks: { setCursor: [({ cursor }) => onPoint(cursor.idx ?? undefined)] },
  };
}
