import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { GetScreenResponse } from '../../shared/api.js';
import { api } from '../api.js';
import { useLive } from '../live.js';
import { Empty, Loaded, Problem } from '../parts.js';

export function Screen({ computerId }: { computerId: string }): VNode {
  const [{ opening, error }, setOpening] = useState<{ opening?: boolean; error?: Error }>({});
  const [control, setControl] = useState(false);
  // A new link would reload the frame, and the viewer comes back by itself.
  const live = useLive<GetScreenResponse>(
    async (before) => (before?.screen ? before : api.screens.getScreen({ computerId })),
    [computerId],
  );
  const open = (): void => {
    setOpening({ opening: true });
    api.screens.openBrowser({ computerId }).catch((failure: Error) => setOpening({ error: failure }));
  };
  return (
    <Loaded live={live}>
      {({ screen }) =>
        screen ? (
          <>
            <label class="inline">
              <input type="checkbox" checked={control} onChange={() => setControl(!control)} />
              Take control, which can wake the computer
            </label>
            <iframe class="card" title="The computer's screen" src={control ? screen.controlUrl : screen.viewUrl} />
          </>
        ) : (
          <Empty>
            <Problem error={error} />
            <p>The computer has no screen. Opening its browser starts one, and wakes it.</p>
            <button class="primary" disabled={opening} onClick={open}>
              {opening ? 'Opening…' : 'Open its browser'}
            </button>
          </Empty>
        )
      }
    </Loaded>
  );
}
