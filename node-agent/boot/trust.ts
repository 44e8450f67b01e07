// Has a computer's programs trust the authorities of its credentials' hosts.
import { hasReason } from '../../shared/errors.js';
import { AUTHORITIES_FILE, SYSTEM_BUNDLE } from '../../shared/guest-protocol.js';
import type { Permits } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';

const RETRY_MS = 5000;
/** For the programs that bring their own list of authorities, and would not read the system's. */
const TRUST_VARIABLES = {
  NODE_EXTRA_CA_CERTS: AUTHORITIES_FILE,
  DENO_CERT: AUTHORITIES_FILE,
  REQUESTS_CA_BUNDLE: SYSTEM_BUNDLE,
  SSL_CERT_FILE: SYSTEM_BUNDLE,
};

/** What a computer's guest has been told to trust in this boot. Its disk may have the authorities of an earlier one. */
export class Trust {
  private told = '';
  private retryAt = -Infinity;

  constructor(
    private readonly host: Pick<Host, 'clock' | 'log'>,
    private readonly computerId: string,
  ) {}

  due(authorities: string[]): boolean {
    return authorities.join() !== this.told && this.host.clock.monotonic() >= this.retryAt;
  }

  /** A failure is only logged: the computer must be able to run with a full disk, and its programs then refuse the proxy. */
  async tell(authorities: string[], trust: (certificates: string[]) => Promise<unknown>): Promise<void> {
    try {
      await trust(authorities);
      this.told = authorities.join();
    } catch (err) {
      this.retryAt = hasReason(err, 'UNSUPPORTED') ? Infinity : this.host.clock.monotonic() + RETRY_MS;
      this.host.log.warn({ computerId: this.computerId, err }, "a computer does not trust its credentials' hosts");
    }
  }

  /** The stand-ins, and what a program needs to use them. Node would warn of a file that is not there. */
  variablesFor(permits: Permits | undefined): Record<string, string> {
    const standIns = permits?.credentials.map(({ name, standIn }): [string, string] => [name, standIn]) ?? [];
    return { ...(this.told && TRUST_VARIABLES), ...Object.fromEntries(standIns) };
  }
}
