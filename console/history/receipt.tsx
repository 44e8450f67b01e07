import type { VNode } from 'preact';
import { type Computer, ComputerState, type Receipt, type Turn, TurnState } from '../../shared/api.js';
import { formatMemory } from '../../shared/units.js';
import { link } from '../address.js';
import { api } from '../api.js';
import { isAway } from '../away.js';
import { Labels } from '../labels.js';
import { useLive } from '../live.js';
import { Traffic } from '../network/traffic.js';
import { Actor, Badge, Figures, isTrouble, Loaded, Table, When } from '../parts.js';
import { counted, formatAmount, formatDuration, visible } from '../text.js';
import { Changes } from './changes.js';

function Commands({ receipt: { commands, causes } }: { receipt: Receipt }): VNode {
  const unfinished = causes.reduce((left, { count }) => left - count, commands);
  if (commands === 0) return <p class="quiet">It started none.</p>;
  return (
    <Table head={['Outcome', counted(commands, 'command')]}>
      {causes.map(({ cause, count }) => (
        <tr key={cause}>
          <td>
            <Badge value={cause} />
          </td>
          <td>{count}</td>
        </tr>
      ))}
      {unfinished > 0 && (
        <tr>
          <td>Still running when it ended</td>
          <td>{unfinished}</td>
        </tr>
      )}
    </Table>
  );
}

function Use({ receipt }: { receipt: Receipt }): VNode {
  return (
    <>
      <Figures
        label="Use"
        of={{
          Worked: formatDuration(receipt.workSeconds),
          Waited: formatDuration(receipt.waitSeconds),
          'CPU seconds': formatAmount(receipt.cpuSeconds),
          'GB-seconds': formatAmount(receipt.gbSeconds),
          'Peak memory': receipt.peakMemoryBytes > 0 ? formatMemory(receipt.peakMemoryBytes) : 'Not seen',
        }}
      />
      <div class="columns">
        <section>
          <h2>Sizes</h2>
          <Table head={['Size', 'Seconds', 'CPU seconds', 'GB-seconds']}>
            {receipt.sizes.map(({ size, seconds, cpuSeconds, gbSeconds }) => (
              <tr key={size}>
                <td>{size}</td>
                {[seconds, cpuSeconds, gbSeconds].map((amount) => (
                  <td>{formatAmount(amount)}</td>
                ))}
              </tr>
            ))}
          </Table>
        </section>
        <section>
          <h2>Commands</h2>
          <Commands receipt={receipt} />
        </section>
      </div>
    </>
  );
}

function ChangedFiles({ turn: { id, computerId } }: { turn: Turn }): VNode {
  const live = useLive(async () => (await api.computers.getComputer({ computerId })).computer as Computer, [], 0);
  return (
    <Loaded live={live}>
      {(computer) =>
        computer.state === ComputerState.DISCARDED ? (
          <p class="quiet">The computer was discarded, with its files.</p>
        ) : isAway(computer) ? (
          <p class="quiet">The computer is archived or out of reach. Its changes show once it is back on a node.</p>
        ) : (
          <Changes turnId={id} />
        )
      }
    </Loaded>
  );
}

function Details({ turn }: { turn: Turn }): VNode {
  const { id, agentId, conversationId, computerId, state, explanation, beginTime, endTime, receipt } = turn;
  const [ended, hosts] = [state === TurnState.ENDED, receipt?.hosts ?? turn.hosts];
  const troubles = new Set(
    [explanation, turn.lastMemoryKill].flatMap((each) => (each && isTrouble(each.cause) ? each.message : [])),
  );
  return (
    <>
      <h1>
        Receipt of turn {visible(id)} <Badge value={explanation?.cause ?? state} />
      </h1>
      <p class="quiet wraps">
        Conversation <a href={link('computers', computerId, 'history')}>{visible(conversationId)}</a> · Agent{' '}
        <a href={link('agents', agentId)}>{agentId}</a> · <When time={beginTime} />
        {endTime && ' to '}
        <When time={endTime} />
        {receipt?.caller && (
          <>
            {' '}
            · Called by <Actor actor={receipt.caller} />
          </>
        )}
      </p>
      <Labels of={turn} />
      {[...troubles].map((message) => (
        <p class="notice bad">{message}</p>
      ))}
      {receipt ? (
        <Use receipt={receipt} />
      ) : (
        <p class="notice" role="status">
          {ended ? 'It ended before Casulo kept receipts.' : 'Its figures and changes show once it has ended.'}
        </p>
      )}
      <h2>Network</h2>
      {hosts.length + turn.questions.length > 0 ? (
        <div class="card padded">
          <Traffic turn={{ ...turn, hosts }} />
        </div>
      ) : (
        <p class="quiet">No host was recorded.</p>
      )}
      {ended && (
        <>
          <h2>Changed files</h2>
          <div class="card padded">
            {receipt?.changesUrl === '' ? (
              <p class="quiet">The turn has no checkpoints, so its changes are not known.</p>
            ) : (
              <ChangedFiles turn={turn} />
            )}
          </div>
        </>
      )}
    </>
  );
}

export function ReceiptPage({ id: turnId }: { id: string }): VNode {
  const live = useLive<Turn>(
    async (before) => (before?.receipt ? before : ((await api.turns.getTurn({ turnId })).turn as Turn)),
    [],
  );
  return <Loaded live={live}>{(turn) => <Details turn={turn} />}</Loaded>;
}
