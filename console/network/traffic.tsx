import type { VNode } from 'preact';
import { Answer, type HostTraffic, type Question, type Turn, TurnState } from '../../shared/api.js';
import { When } from '../parts.js';
import { counted, formatSize, visible } from '../text.js';
import { Asker } from './questions.js';
import { ANSWERS, REASONS } from './words.js';

function QuestionLine({ question }: { question: Question }): VNode {
  const { host, answer, askTime } = question;
  const tone = answer === Answer.UNSPECIFIED ? 'calm' : answer === Answer.REFUSE ? 'bad' : 'good';
  return (
    <li>
      <div>
        <strong>{visible(host)}</strong> <span class={`badge ${tone}`}>{ANSWERS[answer] ?? 'not answered'}</span>
      </div>
      <small>
        Asked at <When time={askTime} /> by <Asker question={question} />
      </small>
    </li>
  );
}

function HostLine({ host, port, connections, sentBytes, receivedBytes, refusals, reason }: HostTraffic): VNode {
  const others = host === '*';
  return (
    <li>
      <div>
        <strong>{others ? 'All other hosts' : visible(host)}</strong>{' '}
        {port > 0 && <span class="quiet">port {port}</span>}
      </div>
      <div>
        {connections + sentBytes + receivedBytes > 0 && (
          <div>
            {counted(connections, 'connection')}, {formatSize(sentBytes)} sent, {formatSize(receivedBytes)} received
          </div>
        )}
        {refusals > 0 && (
          <div>
            <span class="bad">{counted(refusals, port > 0 || others ? 'attempt' : 'lookup')} refused.</span>{' '}
            {REASONS[reason]}
          </div>
        )}
      </div>
    </li>
  );
}

/** A turn's questions with their answers, and the hosts that it reached and was refused. */
export function Traffic({ turn: { questions, hosts, state } }: { turn: Turn }): VNode {
  return (
    <div class="traffic">
      {questions.length > 0 && (
        <>
          <h3>Questions</h3>
          <ul aria-label="Questions">
            {questions.map((question) => (
              <QuestionLine key={question.host} question={question} />
            ))}
          </ul>
        </>
      )}
      {hosts.length > 0 && (
        <>
          <h3>Hosts{state !== TurnState.ENDED && ', up to 15 s behind'}</h3>
          <ul aria-label="Hosts">
            {hosts.map((each) => (
              <HostLine key={`${each.host} ${each.port}`} {...each} />
            ))}
          </ul>
        </>
      )}
    </div>
  );
}
