import { mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { Casulo, subscribeToEvents } from '../../client/index.js';
import { checkCgroups, defaultNodeMemory } from '../../node-agent/checks.js';
import { SIZES } from '../../shared/sizes.js';
import { Teardown } from '../../shared/teardown.js';
import { prepareHost } from '../daemons/host.js';
import { startInstallation } from '../daemons/installation.js';
import { discardAll, privateFlags } from '../daemons/temporary.js';
import { memoryScene } from '../demo/memory.js';
import { DEMO_RENEWAL, RENEWAL_SCENE_BYTES, renewalScene } from '../demo/renewal.js';
import { Stage } from '../demo/stage.js';
import { undoScene } from '../demo/undo.js';
import type { DataFlags, ImageFlags } from '../flags.js';
import { say } from '../output.js';
import { untilStopped } from '../signals.js';
import { engineFor, ensureImages } from './images.js';

/** /tmp is often in memory, and too small for a pool of disks. */
const SCRATCH = process.env.TMPDIR ?? '/var/tmp';

export async function demo(flags: DataFlags & ImageFlags): Promise<void> {
  checkCgroups();
  const engine = await engineFor(flags);
  await prepareHost(engine.docker);
  await ensureImages(engine.docker, flags, SIZES.length);
  const stopping = untilStopped();
  const teardown = new Teardown();
  say('Casulo exists to prevent two failures. This plays both, and an undo, in a temporary installation.');
  try {
    const dataDir = mkdtempSync(join(SCRATCH, 'casulo-demo-'));
    teardown.add(() => rmSync(dataDir, { recursive: true, force: true }));
    const hostBytes = await defaultNodeMemory();
    const nodeMemory = Math.max(hostBytes, RENEWAL_SCENE_BYTES);
    const installation = await startInstallation(
      privateFlags(dataDir, { ...DEMO_RENEWAL, nodeMemory, imageDir: flags.imageDir }),
      engine,
      true,
    );
    teardown.add(() => installation.stop());
    const { address, token, natsUrl, natsToken } = installation.connection;
    const janitor = new Casulo({ address, token, tenant: null });
    teardown.add(async () => {
      // Deleting an agent waits for any computer that is still starting.
      for (const { id } of (await janitor.api.agents.listAgents({})).agents) {
        if (id !== 'default') await janitor.api.agents.deleteAgent({ agentId: id });
      }
      janitor.close();
    });

    const stage = new Stage(new Casulo({ address, token, tenant: null }), hostBytes);
    const listening = new AbortController();
    const heard = stage.listen(await subscribeToEvents({ natsUrl, natsToken, signal: listening.signal }));
    teardown.add(() => {
      stage.casulo.close();
      listening.abort();
      return heard;
    });
    stopping.addEventListener('abort', () => stage.casulo.close());
    stopping.throwIfAborted();
    await renewalScene(stage);
    await discardAll(janitor);
    await memoryScene(stage);
    await discardAll(janitor);
    await undoScene(stage);
  } catch (error) {
    if (!stopping.aborted) throw error;
    process.exitCode = 130;
  } finally {
    await teardown.run();
  }
  say('The temporary installation and its computers are gone.');
}
