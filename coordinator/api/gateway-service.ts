import { fileIn } from '../../gateway/grant.js';
import { callIn, type Way } from '../../gateway/visit.js';
import { SCREEN_PORT } from '../../gateway/web/tunnel.js';
import { GATEWAY_NAME } from '../../shared/certificates.js';
import { CasuloError } from '../../shared/errors.js';
import {
  type AttendRequest,
  type EnterResponse,
  type GatewayServiceDefinition,
  type GatewayWelcome,
  type IssuePassRequest,
  PROTOCOL,
  type SignedLink,
} from '../../shared/node-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import { checkOptionalText, invalid } from '../checks.js';
import type { Core } from '../core.js';
import type { Authority } from '../credentials/authority.js';
import { keyIdOf, readKey, serverNameOf } from '../credentials/node-keys.js';
import { type Admitted, hasEnded, type Links } from '../links/links.js';
import { Attendance, statusOf } from './attendance.js';
import { LocalVisit } from './visit.js';

const LEAST_GRACE_MS = 15_000;
const ENDED = new CasuloError('PERMISSION_DENIED', 'The link has ended.');

/** The caller is the id of a gateway's token. */
export function gatewayService(
  core: Core,
  links: Links,
  authority: Authority,
  takeoverMs = 0,
): Handlers<GatewayServiceDefinition> {
  const { clock, log, store, timers } = core.context;

  async function visitOf(link: SignedLink | undefined): Promise<LocalVisit> {
    const admitted = await links.admit(link?.token ?? '', link?.subject ?? '');
    if ('refused' in admitted) throw ENDED;
    return new LocalVisit(core, links, admitted);
  }

  async function welcome(publicKey: Uint8Array): Promise<GatewayWelcome> {
    // A coordinator that was replaced may not know that yet, and would tell of no revocation.
    await store.confirm();
    const { publicUrl, previewDomain } = links.settings;
    return {
      certificate: await authority.issue(GATEWAY_NAME, GATEWAY_NAME, publicKey),
      ...{ publicUrl: publicUrl.href, previewDomain, idleTimeoutMs: timers.idleTimeoutMs },
      graceMs: Math.max(LEAST_GRACE_MS, 3 * takeoverMs),
    };
  }

  async function passFor(visit: LocalVisit, way: Way): Promise<EnterResponse> {
    const { computer, admitted } = visit;
    const { node } = computer;
    const { pass } = await (await core.nodes.reach(node)).node.issuePass(scopeOf(admitted, way));
    // A revocation ends only the passes that the node has by then.
    if (hasEnded(admitted)) throw ENDED;
    const [{ address = '', keyId = '' }, { appStarting, cdpPort, cdpPath }] = [node.row, way];
    const [serverName, longPolls] = [serverNameOf(keyId), await visit.longPolls()];
    return { nodeId: node.id, address, serverName, pass, appStarting, cdpPort, cdpPath, longPolls };
  }

  return {
    async *attend(messages, signal, tokenId) {
      const [first, rest] = await firstAndRest(messages);
      const { hostname, address, version, publicKey } = checkHello(first);
      const keyId = keyIdOf(readKey(publicKey));
      const greeting = await welcome(publicKey);
      const attendance = new Attendance(core, links);
      const known = { hostname, address, version, tokenId, connectTime: new Date(clock.now()), connections: 0 };
      const listen = async (): Promise<void> => {
        for await (const { uses, connections } of rest) {
          known.connections = connections;
          for (const use of uses) attendance.hear(use);
        }
      };
      core.gateways.add(keyId, { view: () => ({ ...known, links: attendance.size }), over: attendance.over });
      log.info({ hostname, address }, 'a gateway has connected');
      signal.addEventListener('abort', () => attendance.end());
      if (signal.aborted) attendance.end();
      void listen()
        .catch((error: unknown) => log.debug({ hostname, err: error }, "a gateway's stream broke"))
        .finally(() => attendance.end());
      try {
        yield { welcome: greeting };
        yield* attendance.outgoing();
      } finally {
        attendance.end();
      }
    },

    async checkLink({ link }) {
      const admitted = await links.admit(link?.token ?? '', link?.subject ?? '');
      if ('refused' in admitted) return { expired: admitted.refused === 'expired', locale: admitted.locale };
      const { expiresAt, ...grant } = admitted.grant;
      const expiresInMs = expiresAt * 1000 - clock.now();
      return { grant: { ...grant, expiresInMs }, status: statusOf(new LocalVisit(core, links, admitted)) };
    },

    async enter({ link, watch }) {
      const visit = await visitOf(link);
      if (watch || visit.grant.purpose === 'view') return passFor(visit, await visit.watch());
      // Only the gateway knows whether this is a use: a repeated long poll is none.
      if (visit.status().state === 'running') return passFor(visit, await visit.enter());
      return callIn(visit, (way) => passFor(visit, way));
    },

    async noteChange({ link }) {
      // The file must be saved, even if its link was revoked just after it was written.
      const computer = links.computerOf(link?.token ?? '', link?.subject ?? '');
      if (!computer || computer.discarded) throw ENDED;
      await core.workers.noteChange(computer);
      return {};
    },
  };
}

function checkHello(message: AttendRequest | undefined): NonNullable<AttendRequest['hello']> {
  if (!message?.hello) throw invalid('The stream must begin with a hello.');
  const { hello } = message;
  for (const name of ['hostname', 'address', 'version'] as const) checkOptionalText(name, hello[name]);
  if (hello.protocol <= PROTOCOL) return hello;
  const why = `The gateway, version ${hello.version}, is newer than its coordinator. Upgrade the coordinators first.`;
  throw new CasuloError('UNSUPPORTED', why);
}

/** What the node lets a gateway do for this link. */
function scopeOf({ grant, subject = '' }: Admitted, way: Way): Partial<IssuePassRequest> {
  const scopes = {
    view: () => ({ port: SCREEN_PORT }),
    control: () => ({ port: SCREEN_PORT, acts: true }),
    cdp: () => ({ port: way.cdpPort }),
    preview: () => ({ port: grant.port }),
    download: () => ({ readPath: fileIn(subject).path }),
    upload: () => ({ writePath: fileIn(subject).path }),
  };
  return { computerId: grant.computerId, ...scopes[grant.purpose]() };
}
