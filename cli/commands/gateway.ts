import { startGateway } from '../../gateway/index.js';
import { DEFAULT_NODE_ADDRESS } from '../../shared/connection.js';
import { SetupError } from '../../shared/errors.js';
import { createLog } from '../../shared/log.js';
import { securityOf } from '../daemons/security.js';
import type { GatewayFlags } from '../flags.js';
import { say } from '../output.js';
import { aborted, untilStopped } from '../signals.js';

export async function gateway(flags: GatewayFlags): Promise<void> {
  const { coordinator: addresses = [DEFAULT_NODE_ADDRESS], gatewayToken: token, caFingerprint, httpListen } = flags;
  if (!token || !caFingerprint)
    throw new SetupError(
      `Give ${token ? '--ca-fingerprint' : '--gateway-token'}. "casulo gateway join-command" prints the whole line.`,
    );
  const stopped = aborted(untilStopped());
  const settings = { addresses, token, caFingerprint, httpListen, security: securityOf(flags) };
  const daemon = await startGateway(settings, createLog(flags.logLevel));
  try {
    const ready = daemon.joined.then(({ href }) => {
      say(`The gateway is ready at ${daemon.httpUrl}.`);
      say(
        `Links lead to ${href}, the coordinator's --public-url. They use a gateway only if that address reaches one.`,
      );
    });
    await Promise.race([ready.then(() => stopped), stopped]);
  } finally {
    await daemon.stop();
  }
}
