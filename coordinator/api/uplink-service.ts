import { ComputerState } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { type ConnectRequest, type Hello, PROTOCOL, type UplinkServiceDefinition } from '../../shared/node-protocol.js';
import { parseEndpoint } from '../../shared/rpc/listen.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Computer } from '../computers/computer.js';
import { dropIfSpare } from '../computers/strays.js';
import type { Core } from '../core.js';
import { fenceMs, heartbeatMs, silenceMs } from '../timers.js';
import type { Node } from '../nodes/node.js';
import type { Session } from '../nodes/session.js';

const HELLO_CHARACTERS = 300;

/** Serves each node's stream. The caller is named "<node id> <key id>". */
export function uplinkService(core: Core): Handlers<UplinkServiceDefinition> {
  const { nodes, registry, workers } = core;
  const { log, timers } = core.context;

  async function listen(node: Node, session: Session, messages: AsyncIterable<ConnectRequest>): Promise<void> {
    // A node speaks only for its own computers.
    const own = (id: string): Computer | undefined => {
      const computer = registry.find(id);
      return computer?.node === node ? computer : undefined;
    };
    const fail = (error: unknown): void => {
      log.warn({ nodeId: node.id, err: error }, "a node's report could not be applied");
      session.fail(new CasuloError('UNAVAILABLE', 'The coordinator could not apply a report.'));
    };
    const unreported = new Set(registry.on(node));
    const snapshot: Promise<unknown>[] = [];

    for await (const message of messages) {
      if (node.session !== session) return;
      const now = nodes.heard(node);
      if (message.capacity) node.noteCapacity(message.capacity);
      // Reports are applied off this loop, so that one slow computer holds up no other's.
      for (const report of message.reports) {
        const found = own(report.computerId);
        const computer = found?.copyId === report.copyId ? found : undefined;
        if (computer) unreported.delete(computer);
        const applied = (computer ? workers.receive(computer, report) : dropIfSpare(core, node, report))
          .then(() => {
            // A node that lost power may be behind the database, and must number its next facts above that.
            const sequence = Math.max(report.sequence, computer?.row.factSequence ?? 0);
            if (report.facts.length > 0 || sequence > report.sequence)
              session.acknowledge({ computerId: report.computerId, sequence, idle: computer?.held === false });
          })
          .catch(fail);
        if (!session.synced) snapshot.push(applied);
      }
      for (const sample of message.samples) own(sample.computerId)?.noteSample(sample);
      for (const { computerId, turnId } of message.signals) own(computerId)?.turns.get(turnId)?.signal(now);
      if (message.synced) {
        nodes.markSynced(session);
        for (const computer of registry.on(node)) computer.changed.notify();
        const missing = [...unreported].filter(({ row }) => row.state !== ComputerState.DISCARDED);
        const checks = missing.map((computer) =>
          workers.run(computer, async (worker) => computer.node === node && worker.refresh()),
        );
        Promise.all([...snapshot.splice(0), ...checks]).then(() => session.announceReady(), fail);
      }
    }
  }

  return {
    verify(_, __, caller) {
      const [nodeId = '', keyId = ''] = caller.split(' ');
      nodes.requireWelcome(nodeId, keyId);
      return {};
    },

    async *connect(messages, signal, caller) {
      const [nodeId = '', keyId = ''] = caller.split(' ');
      const [first, rest] = await firstAndRest(messages);
      const hello = first?.hello;
      checkHello(hello);
      const { node, session } = await nodes.open(nodeId, keyId, hello);
      void listen(node, session, rest)
        .catch((error: unknown) => log.debug({ nodeId: node.id, err: error }, "a node's stream broke"))
        .finally(() => {
          session.fail(new CasuloError('UNAVAILABLE', 'The stream has ended.'));
          if (node.session === session) node.session = undefined;
        });
      yield {
        welcome: {
          term: nodes.term,
          idleTimeoutMs: timers.idleTimeoutMs,
          heartbeatMs: heartbeatMs(timers),
          silenceMs: silenceMs(timers),
          fenceMs: workers.saver ? fenceMs(timers) : 0,
        },
      };
      yield* session.outgoing(signal);
    },
  };
}

function checkHello(hello: Hello | undefined): asserts hello is Hello {
  const { address = '', hostname = '', version = '', runId = '' } = hello ?? {};
  if (
    !hello ||
    !parseEndpoint(address) ||
    [address, hostname, version, runId].some((text) => text.length > HELLO_CHARACTERS)
  ) {
    throw new CasuloError('INVALID_ARGUMENT', "The stream must begin with a hello that has the node's host:port.");
  }
  if (hello.protocol > PROTOCOL) {
    throw new CasuloError(
      'UNSUPPORTED',
      `The node agent, version ${version}, is newer than its coordinator. Upgrade the coordinators first.`,
    );
  }
}
