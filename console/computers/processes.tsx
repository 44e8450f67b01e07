import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Process } from '../../shared/api.js';
import { word } from '../../shared/word.js';
import { link } from '../address.js';
import { api } from '../api.js';
import { ConfirmButton } from '../controls.js';
import { useLive } from '../live.js';
import { Empty, Loaded, Table } from '../parts.js';
import { visible } from '../text.js';

function Row({ computerId, process, onEnded }: { computerId: string; process: Process; onEnded: () => void }): VNode {
  const { id: processId, pid, service, terminal, role, user, command } = process;
  const end = (): Promise<void> => api.processes.killProcess({ computerId, processId }).then(onEnded);
  return (
    <tr title={processId}>
      <td>{pid || ''}</td>
      <td>
        {service === 'kernel' ? (
          <a href={link('computers', computerId, 'python')}>kernel</a>
        ) : (
          visible(service) || (terminal ? 'terminal' : word(role))
        )}
      </td>
      <td>{visible(user) || 'user'}</td>
      <td class="name">{visible(command)}</td>
      <td>
        <div class="actions">
          <ConfirmButton verb="Kill" about={`process ${pid || processId}`} action={end}>
            Kill this process, and all that it started?{service === 'kernel' && " Python's variables are lost."}
          </ConfirmButton>
        </div>
      </td>
    </tr>
  );
}

export function Processes({ computerId }: { computerId: string }): VNode {
  const [reads, setReads] = useState(0);
  const readAgain = (): void => setReads((count) => count + 1);
  // Only when asked: reading again and again would keep the computer awake.
  const live = useLive(
    async () => (await api.processes.listProcesses({ computerId })).processes.filter(({ exit }) => !exit),
    [reads],
    0,
  );
  return (
    <>
      <div class="toolbar">
        <p class="quiet">What was started through Casulo, and still runs.</p>
        <button onClick={readAgain}>Refresh</button>
      </div>
      <Loaded live={live}>
        {(processes) =>
          processes.length === 0 ? (
            <Empty>Nothing is running.</Empty>
          ) : (
            <Table head={['PID', 'Kind', 'User', 'Command', '']}>
              {processes.map((process) => (
                <Row key={process.id} {...{ computerId, process }} onEnded={readAgain} />
              ))}
            </Table>
          )
        }
      </Loaded>
    </>
  );
}
