import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { CHANGES_LINK, linkTo, OVERVIEW_LINK, usePlace, type Place } from './location.js';
import { ChangesPage } from './pages/changes.js';
import { KeyPage } from './pages/key.js';
import { OverviewPage } from './pages/overview.js';
import { PolicyPage } from './pages/policy.js';
import { Propose, type Proposal } from './parts/action-button.js';
import { ChangeDialog } from './parts/change-dialog.js';
import { OutcomeBanner, type Outcome } from './parts/outcome.js';
import { StoreBanner, StoreState } from './parts/store-state.js';
import { Status, useLive, type StatusView } from './server.js';

export function App() {
  const place = usePlace();
  const { data: status, error } = useLive<StatusView>('status');
  const [proposal, setProposal] = useState<Proposal>();
  const [outcome, setOutcome] = useState<Outcome>();
  const main = useRef<HTMLElement>(null);
  const isFirst = useRef(true);

  useLayoutEffect(() => {
    setOutcome(undefined);
    setProposal(undefined);
    // The link that was followed is gone, and the keyboard would start again from the top.
    if (!isFirst.current) main.current!.focus({ preventScroll: true });
    isFirst.current = false;
    scrollTo(0, 0);
  }, [place.hash]);

  const mayChange = status && !status.readOnly && status.store !== 'off';
  return (
    <Status.Provider value={status}>
      <Propose.Provider value={mayChange ? setProposal : undefined}>
        <header>
          <strong>Rate limits</strong>
          <nav aria-label="Pages">
            <a href={OVERVIEW_LINK} aria-current={!place.isChanges && 'page'}>
              Policies
            </a>
            <a href={CHANGES_LINK} aria-current={place.isChanges && 'page'}>
              Overrides and log
            </a>
          </nav>
          {status && <StoreState status={status} isStale={error !== undefined} />}
        </header>
        <main ref={main} tabIndex={-1}>
          {status && <StoreBanner status={status} />}
          <div role="status">
            {outcome && (
              <OutcomeBanner key={outcome} outcome={outcome} onEnd={() => setOutcome(undefined)} />
            )}
          </div>
          {/* A page's words, and so its height, depend on the status. */}
          {(status || error) && <Page key={place.hash} {...place} />}
        </main>
        {proposal && (
          <ChangeDialog
            key={proposal}
            proposal={proposal}
            onOutcome={(answer) => {
              setOutcome({
                ...answer,
                target: `${proposal.label ?? 'All keys'} under ${proposal.policy}`,
              });
              // The banner is at the top, and the button of such an action is about to go.
              if (['unblock', 'clear-override'].includes(proposal.action)) main.current!.focus();
            }}
            // The event comes late, and another dialog may have been opened since.
            onClose={() => setProposal((open) => (open === proposal ? undefined : open))}
          />
        )}
      </Propose.Provider>
    </Status.Provider>
  );
}

function Page({ isChanges, policy, choice }: Place) {
  if (isChanges) return <ChangesPage />;
  if (policy === undefined) return <OverviewPage />;
  if (choice === null) {
    return (
      <p class="banner">
        This link is for a key that was typed in another tab, and doesn't hold the key. Look it up
        again under <a href={linkTo(policy)}>{policy}</a>.
      </p>
    );
  }
  return choice ? <KeyPage policy={policy} choice={choice} /> : <PolicyPage name={policy} />;
}
