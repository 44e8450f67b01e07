import type { ComponentChildren, VNode } from 'preact';
import { Cause, type Computer, ComputerState, type Turn, type Usage } from '../../shared/api.js';
import type { PastEvent } from '../../shared/console-protocol.js';
import { formatMemory, MIB } from '../../shared/units.js';
import { link } from '../address.js';
import { api } from '../api.js';
import { Labels } from '../labels.js';
import { useLive } from '../live.js';
import { Asker } from '../network/questions.js';
import { ANSWERS, trafficSummary } from '../network/words.js';
import { Badge, Empty, isTrouble, Loaded, Table, When } from '../parts.js';
import { formatDuration, visible } from '../text.js';
import { answerFor } from './answer.js';
import { Chart } from './chart.js';
import { describeRetrieval, Saving } from './saving.js';

const SHOWN_TURNS = 20;
const SHOWN_EVENTS = 200;

function Answer({ computer, last, events }: { computer: Computer; last?: Turn; events: PastEvent[] }): VNode | null {
  if (computer.state === ComputerState.UNREACHABLE) {
    return (
      <p class="notice bad" role="status">
        {computer.save?.time
          ? 'Its node is lost. Unless that returns, the computer can be restored on another from what is saved.'
          : 'Its node is lost. The computer and its files are out of reach until that node returns.'}
      </p>
    );
  }
  const { explanation, time } = answerFor(computer, last, events) ?? {};
  if (computer.state === ComputerState.ARCHIVED && !isTrouble(explanation?.cause)) {
    return computer.retrieval ? null : (
      <p class="notice" role="status">
        It is archived: its files are in the object store, and on no node. It comes back when it is next used.
      </p>
    );
  }
  if (!explanation) return null;
  return (
    <p class={`notice ${isTrouble(explanation.cause) ? 'bad' : ''}`} role="status">
      {explanation.message}{' '}
      {explanation.cause === Cause.OUT_OF_MEMORY && <a href={link('agents', computer.agentId)}>Change the size</a>}{' '}
      {explanation.refusals && <a href={link('agents', computer.agentId)}>Change the network</a>} <When time={time} />
    </p>
  );
}

function DiskUse({ usage }: { usage?: Usage }): VNode | null {
  if (!usage?.diskLimitBytes) return null;
  const { diskBytes, diskLimitBytes } = usage;
  return (
    <>
      <h2>Disk</h2>
      <p class="card disk">
        {formatMemory(diskBytes)} of {formatMemory(diskLimitBytes)} in use
        {diskLimitBytes - diskBytes < MIB && (
          <strong>: it is full, so writes fail. Delete files, or raise the agent's disk allowance.</strong>
        )}
        <meter value={diskBytes} max={diskLimitBytes} high={0.85 * diskLimitBytes} aria-label="Disk in use" />
      </p>
    </>
  );
}

function TurnRow({ turn }: { turn: Turn }): VNode {
  const { beginTime, endTime = new Date(), explanation, lastMemoryKill } = turn;
  const seconds = (endTime.getTime() - (beginTime?.getTime() ?? 0)) / 1000;
  const traffic = trafficSummary(turn);
  return (
    <tr title={turn.id}>
      <td>
        <When time={beginTime} />
        <small>
          <a href={link('turns', turn.id)}>Receipt</a>
        </small>
      </td>
      <td>
        <Badge value={explanation?.cause ?? turn.state} />{' '}
        {lastMemoryKill && lastMemoryKill.cause !== explanation?.cause && <Badge value={lastMemoryKill.cause} />}
        {traffic && (
          <small>
            <a href={link('computers', turn.computerId, 'network')}>Network: {traffic}</a>
          </small>
        )}
        <Labels of={turn} />
      </td>
      <td>{formatDuration(seconds)}</td>
      <td>{turn.peakMemoryBytes > 0 && formatMemory(turn.peakMemoryBytes)}</td>
    </tr>
  );
}

function detailOf({ type, data }: PastEvent): ComponentChildren {
  const { computer, explanation, thresholdPercent, fromNodeId, question } = data ?? {};
  if (thresholdPercent) return `Memory passed ${thresholdPercent}% of the limit.`;
  switch (type) {
    case 'turn.asked':
      return (
        question && (
          <>
            A connection to {visible(question.host)} was held, from <Asker question={question} />
          </>
        )
      );
    case 'turn.answered':
      return question && `${visible(question.host)} was ${ANSWERS[question.answer] ?? 'answered'}.`;
    case 'computer.saved':
      return computer?.save?.turnId && `Up to turn ${visible(computer.save.turnId)}.`;
    case 'computer.archived':
      return fromNodeId && `It left node ${fromNodeId}.`;
    case 'computer.retrieving':
      return computer?.retrieval && describeRetrieval(computer.retrieval);
    case 'computer.retrieved':
      return computer?.nodeId && `It is on node ${computer.nodeId}.`;
    case 'computer.expiring':
      return (
        <>
          Unless it is used, its files are discarded at <When time={computer?.expireTime} />.
        </>
      );
    default:
      return explanation?.message;
  }
}

function Moment({ event }: { event: PastEvent }): VNode {
  const { type, time, data } = event;
  const detail = detailOf(event);
  return (
    <li class={isTrouble(data?.explanation?.cause) && type !== 'computer.resized' ? 'trouble' : ''}>
      <strong>{type}</strong> <When time={time} />
      {detail && <small>{detail}</small>}
    </li>
  );
}

export function Overview({ computer, onChange }: { computer: Computer; onChange: () => void }): VNode {
  const { id: computerId, agentId, conversationId } = computer;
  const turns = useLive(async () => {
    const page = await api.turns.listTurns({ agentId, conversationId, pageSize: SHOWN_TURNS });
    return page.turns.filter((turn) => turn.computerId === computerId);
  }, [computerId]);
  const events = useLive<PastEvent[]>(
    async (before = []) => {
      const fresh = await api.console.listEvents({ computerId, after: before.at(-1)?.position });
      return [...before, ...fresh.events].slice(-SHOWN_EVENTS);
    },
    [computerId],
  );
  const memory = useLive(() => api.console.getMemoryHistory({ computerId }), [computerId]);
  return (
    <>
      {(turns.value || turns.error) && (
        <Answer computer={computer} last={turns.value?.[0]} events={events.value ?? []} />
      )}
      <h2>Memory</h2>
      <Loaded live={memory}>{({ points }) => <Chart points={points} events={events.value ?? []} />}</Loaded>
      <DiskUse usage={memory.value?.usage} />
      <Saving {...{ computer, onChange }} />
      <div class="columns">
        <section>
          <h2>Latest turns</h2>
          <Loaded live={turns}>
            {(rows) =>
              rows.length === 0 ? (
                <Empty>None of the conversation's latest turns ran on this computer.</Empty>
              ) : (
                <Table head={['Began', 'Outcome', 'Took', 'Peak']}>
                  {rows.map((turn) => (
                    <TurnRow key={turn.id} turn={turn} />
                  ))}
                </Table>
              )
            }
          </Loaded>
        </section>
        <section>
          <h2>Events</h2>
          <Loaded live={events}>
            {(all) =>
              all.length === 0 ? (
                <Empty>NATS has no events of this computer.</Empty>
              ) : (
                <ol class="card timeline" tabIndex={0} aria-label="Events, newest first">
                  {all.toReversed().map((event) => (
                    <Moment key={event.position} event={event} />
                  ))}
                </ol>
              )
            }
          </Loaded>
        </section>
      </div>
    </>
  );
}
