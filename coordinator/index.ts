import { hostname } from 'node:os';
import { HttpListener } from '../gateway/web/listener.js';
import { TokenRole } from '../shared/api.js';
import type { JoinTicket } from '../shared/certificates.js';
import { systemClock as clock } from '../shared/clock.js';
import { CasuloError } from '../shared/errors.js';
import { lockFolder } from '../shared/folder-lock.js';
import { steadyHeap } from '../shared/heap.js';
import type { Log } from '../shared/log.js';
import { Port, type ConnectionHandler, hangUp, refusing, secured } from '../shared/rpc/port.js';
import * as net from '../shared/rpc/listen.js';
import { Teardown } from '../shared/teardown.js';
import { ensureToken } from '../shared/tokens.js';
import { Metrics } from './metrics.js';
import type { CoordinatorSettings } from './settings.js';
import type { Campaign } from './store/lease.js';
import { leasePostgres } from './store/postgres.js';
import { openSqlite, sqlitePath } from './store/sqlite.js';
import { Succession } from './succession.js';
import { startTerm, type Term } from './term.js';
import { standingBy } from './web/routes.js';

const LOCAL_JOIN_MS = 60_000;
const STANDBY = new CasuloError(
  'STANDBY',
  "This coordinator is standing by. Give the client, or --address, every coordinator's address, and it finds the active one.",
);

export interface Coordinator {
  endpoint: net.Endpoint;
  nodeEndpoint: net.Endpoint;
  httpUrl: string;
  token: string;
  /** False for a standby. */
  readonly active: boolean;
  /** These two are for a node agent in this process. */
  readonly caFingerprint?: string;
  joinTicket(): Promise<JoinTicket>;
  /** Resolves once the events so far are on NATS, or soon if that is away. */
  flushEvents(): Promise<void>;
  /** Leaves the computers as they are. */
  stop(): Promise<void>;
}

export function startCoordinator(settings: CoordinatorSettings, log: Log): Promise<Coordinator> {
  steadyHeap();
  return Teardown.guard(async (teardown) => {
    const { dataDir, security, postgres } = settings;
    teardown.add(lockFolder(dataDir, 'coordinator'));
    const token = ensureToken(dataDir, 'api-token');
    const metrics = new Metrics();
    const callers = await Port.open('--listen', settings.listen);
    teardown.add(() => callers.close());
    const nodes = await Port.open('--node-listen', settings.nodeListen);
    teardown.add(() => nodes.close());
    const http = await HttpListener.open(settings.httpListen, security, standingBy(metrics));
    teardown.add(() => http.close());

    const guarded = (handler: ConnectionHandler): ConnectionHandler =>
      security.tls ? secured(security.tls, 'Give the client its tls option, or the command --tls.', handler) : handler;
    const show = (term: Term | undefined): void => {
      callers.setHandler(guarded(term?.forCallers ?? refusing(STANDBY)));
      nodes.setHandler(term?.forNodes ?? hangUp);
      http.setHandler(term?.http ?? standingBy(metrics));
    };
    const { host, port } = nodes.endpoint;
    const nodeAddresses = settings.advertise ?? [
      net.formatEndpoint({ host: net.isWildcard(host) ? hostname() : host, port }),
    ];
    const own = { settings, log, metrics, token, httpUrl: http.url, nodeAddresses };
    // The lock on the data folder is what keeps a second coordinator off SQLite.
    const campaign: Campaign = postgres
      ? () => leasePostgres(postgres.url, postgres.takeoverMs)
      : () => Promise.resolve({ db: openSqlite(sqlitePath(dataDir)), lost: new AbortController().signal });
    const succession = new Succession(clock, log, campaign, (lease) => startTerm(own, lease), show);
    teardown.add(() => succession.stop());
    await succession.start();
    teardown.add(() => log.info('stopping; computers run on'));

    return {
      endpoint: callers.endpoint,
      nodeEndpoint: nodes.endpoint,
      httpUrl: http.url,
      token,
      get active() {
        return succession.term !== undefined;
      },
      get caFingerprint() {
        return succession.term?.caFingerprint;
      },
      async joinTicket() {
        const { term } = succession;
        if (!term) throw STANDBY;
        const { secret } = await term.core.tokens.create({
          name: 'up',
          role: TokenRole.JOIN,
          lifetimeMs: LOCAL_JOIN_MS,
        });
        return { joinToken: secret, caFingerprint: term.caFingerprint };
      },
      flushEvents: async () => succession.term?.flushEvents(),
      stop: () => teardown.run(),
    };
  });
}
