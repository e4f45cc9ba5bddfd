// Brings the operator back to where they were, after Back or a reload. The browser can't, as a page is
// empty until its data has come. So each history entry gets a name, under which the tab keeps its
// scroll position, its focused control and its filter. They are restored once the data is shown.

import { randomName } from './location.js';

interface Bookmark {
  scrollY?: number;
  /** The focused control, by `nameOf`. */
  focus?: string;
  filter?: string;
}

const CONTROLS = 'main a, main button, main input';

/** The address of the page whose data is shown. Scrolling between two pages belongs to neither. */
let shown: string | undefined;

history.scrollRestoration = 'manual';
addEventListener('hashchange', () => (shown = undefined));
addEventListener('scroll', () => notePlace({ scrollY }));
addEventListener('focusin', ({ target }) =>
  notePlace({ scrollY, focus: nameOf(target as Element) }),
);

export function load(): Bookmark {
  return JSON.parse(sessionStorage.getItem(storageKey()) ?? '{}') as Bookmark;
}

export function save(changes: Bookmark): void {
  sessionStorage.setItem(storageKey(), JSON.stringify({ ...load(), ...changes }));
}

/** Call this when a page first shows its data. */
export function restore(): void {
  const { scrollY = 0, focus } = load();
  const controls = [...document.querySelectorAll<HTMLElement>(CONTROLS)];
  controls.find((control) => nameOf(control) === focus)?.focus({ preventScroll: true });
  scrollTo(0, scrollY);
  shown = location.href;
}

function notePlace(place: Bookmark): void {
  if (shown === location.href) save(place);
}

function storageKey(): string {
  if (typeof history.state !== 'string') history.replaceState(randomName(), '');
  return `sluice:bookmark:${history.state as string}`;
}

/**
 * Names a control, so that the focus can return to it. Its own text or link is not enough: every override has
 * an "End now" button, and two lists may link to one key. So the name also has the control's list and row.
 */
function nameOf(control: Element): string {
  const own = control.getAttribute('href') ?? control.getAttribute('name') ?? control.textContent;
  const list = control.closest('section')?.getAttribute('aria-label');
  const row = control.closest('li');
  const inRow = row?.id || row?.querySelector('a')?.getAttribute('href');
  return control.matches(CONTROLS) ? `${list} ${inRow} ${own}` : '';
}
