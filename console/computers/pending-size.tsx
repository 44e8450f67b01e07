import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Computer } from '../../shared/api.js';
import { api } from '../api.js';
import { useLive } from '../live.js';
import { Problem } from '../parts.js';

/** A computer takes its agent's size at its next turn, and a terminal is not one. */
export function PendingSize({ computer: { id: computerId, agentId, size } }: { computer: Computer }): VNode | null {
  const [error, setError] = useState<Error>();
  const { value: larger } = useLive(
    async () => {
      const [{ agent }, { sizes }] = await Promise.all([api.agents.getAgent({ agentId }), api.agents.listSizes({})]);
      const rank = (name = ''): number => sizes.findIndex((each) => each.name === name);
      return rank(agent?.size) > rank(size) ? agent?.size : '';
    },
    [agentId, size],
    0,
  );
  if (!larger) return null;
  const resize = (): void => void api.computers.resizeComputer({ computerId, size: larger }).catch(setError);
  return (
    <>
      <p class="notice">
        Its agent's size is {larger}, and it still has {size}. <button onClick={resize}>Resize it now</button>
      </p>
      <Problem error={error} />
    </>
  );
}
