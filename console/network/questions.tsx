import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { Answer, type Computer, type Question, type Turn, TurnState } from '../../shared/api.js';
import { api } from '../api.js';
import { useAction } from '../controls.js';
import { useLive } from '../live.js';
import { Problem } from '../parts.js';
import { visible } from '../text.js';

const CHOICES = [
  [Answer.ALLOW_TURN, 'Allow for the turn'],
  [Answer.ALLOW_CONVERSATION, 'Allow for the conversation'],
  [Answer.REFUSE, 'Refuse'],
] as const;
/** A conversation's open turn is its latest, but a shared computer's may be behind others that have ended. */
const SHARED_TURNS = 50;

/** What made the connection. */
export function Asker({ question: { command } }: { question: Question }): VNode {
  if (!command) return <>a command that had already ended</>;
  if (command === 'browser' || command === 'app') return <>the {command}</>;
  return <code>{visible(command)}</code>;
}

function TimeLeft({ until }: { until: Date | undefined }): VNode {
  useLive(() => Promise.resolve(Date.now()), [], 1000);
  const seconds = Math.ceil(((until?.getTime() ?? 0) - Date.now()) / 1000);
  if (seconds <= 0) return <small>The connection is no longer held. An answer applies to the next try.</small>;
  return (
    <small role="timer">
      The connection is held for {Math.floor(seconds / 60)}:{String(seconds % 60).padStart(2, '0')} more.
    </small>
  );
}

interface Props {
  turn: Turn;
  question: Question;
  shared: boolean;
  onAnswer: () => void;
}

function OpenQuestion({ turn, question, shared, onAnswer }: Props): VNode {
  const { busy, error, run } = useAction();
  const { host, holdEndTime } = question;
  const choose = ({ detail: clicks }: MouseEvent, answer: Answer): void => {
    // The second half of a double click would land on the question that has moved up into this one's place.
    if (clicks < 2) run(() => api.turns.answerQuestion({ turnId: turn.id, host, answer }).then(onAnswer));
  };
  return (
    <div class="notice question" role="group" aria-label={`Question about ${visible(host)}`}>
      <p>
        May the computer connect to <strong>{visible(host)}</strong>?
      </p>
      <p>
        Asked by <Asker question={question} />
        {shared && `, in ${visible(turn.conversationId)}`}
      </p>
      <div class="toolbar">
        {CHOICES.map(([answer, label]) => (
          <button disabled={busy} onClick={(event) => choose(event, answer)}>
            {label}
          </button>
        ))}
        <TimeLeft until={holdEndTime} />
      </div>
      {turn.state === TurnState.WAITING && <small>The turn is waiting, and an answer does not resume it.</small>}
      <Problem error={error} />
    </div>
  );
}

/** The unanswered questions of the computer's open turns. */
export function OpenQuestions({ computer: { id, agentId, conversationId } }: { computer: Computer }): VNode {
  const [answers, setAnswers] = useState(0);
  const shared = !conversationId;
  const { value, error } = useLive(
    () => api.turns.listTurns({ agentId, conversationId, pageSize: shared ? SHARED_TURNS : 1 }),
    [answers],
  );
  const open = (value?.turns ?? [])
    .filter(({ computerId, state }) => computerId === id && state !== TurnState.ENDED)
    .flatMap((turn) => turn.questions.map((question) => ({ turn, question })))
    .filter(({ question }) => question.answer === Answer.UNSPECIFIED)
    // A new one goes last, so that no button moves as it is about to be pressed.
    .sort((a, b) => Number(a.question.askTime) - Number(b.question.askTime));
  return (
    <div aria-live="polite" class={error ? 'stale' : ''}>
      {open.map((each) => (
        <OpenQuestion
          key={`${each.question.host} ${each.turn.id}`}
          {...each}
          shared={shared}
          onAnswer={() => setAnswers((count) => count + 1)}
        />
      ))}
    </div>
  );
}
