import { ComputerState } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import type { ConnectRequest, Hello, UplinkServiceDefinition } from '../../shared/node-protocol.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Computer } from '../computers/computer.js';
import type { Registry } from '../computers/registry.js';
import type { Reports } from '../computers/reports.js';
import type { Context } from '../context.js';
import { heartbeatMs } from '../timers.js';
import type { Node } from './node.js';
import type { Nodes } from './nodes.js';
import type { Session } from './session.js';

/** Serves each node's stream. */
export function uplinkService(
  { clock, log, store, timers }: Context,
  nodes: Nodes,
  registry: Registry,
  reports: Reports,
): Handlers<UplinkServiceDefinition> {
  function checkHello(hello: Hello | undefined): asserts hello is Hello {
    if (!hello || !/^[\w-]{1,64}$/.test(hello.nodeId)) {
      throw new CasuloError('INVALID_ARGUMENT', 'The stream must begin with a hello that names the node.');
    }
    if (hello.installationId && hello.installationId !== store.installationId) {
      throw new CasuloError(
        'WRONG_INSTALLATION',
        `The node agent's data folder belongs to installation ${hello.installationId}, and this coordinator is ` +
          `${store.installationId}. Point it at its own coordinator, or give it a new --data-dir.`,
      );
    }
  }

  async function listen(node: Node, session: Session, messages: AsyncIterable<ConnectRequest>): Promise<void> {
    const own = (id: string): Computer | undefined => {
      const computer = registry.find(id);
      return computer?.node === node ? computer : undefined;
    };
    const fail = (error: unknown): void => {
      log.warn({ nodeId: node.id, err: error }, "a node's report could not be applied");
      session.fail(new CasuloError('UNAVAILABLE', 'The coordinator could not apply a report.'));
    };
    const unreported = new Set(node.computers);
    const snapshot: Promise<void>[] = [];

    for await (const message of messages) {
      if (node.session !== session) return;
      const now = (node.heardAt = clock.monotonic());
      node.capacity = message.capacity ?? node.capacity;
      // Reports are applied off this loop, so that one slow computer holds up no other's.
      for (const report of message.reports) {
        const computer = own(report.computerId);
        if (computer) unreported.delete(computer);
        const applied = (computer ? reports.receive(computer, report) : reports.receiveStray(node, report))
          .then(() => {
            // A node that lost power may be behind the database, and must number its next facts above that.
            const sequence = Math.max(report.sequence, computer?.row.factSequence ?? 0);
            if (report.facts.length > 0 || sequence > report.sequence) session.acknowledge(report.computerId, sequence);
          })
          .catch(fail);
        if (!session.synced) snapshot.push(applied);
      }
      for (const sample of message.samples) own(sample.computerId)?.noteSample(sample);
      for (const { computerId, turnId } of message.signals) own(computerId)?.turns.get(turnId)?.signal(now);
      if (message.synced) {
        nodes.markSynced(node, session);
        const missing = [...unreported].filter(({ row }) => row.state !== ComputerState.DISCARDED);
        const checks = missing.map((computer) => registry.locked(computer, () => reports.refresh(computer)));
        Promise.all([...snapshot.splice(0), ...checks]).then(() => session.announceReady(), fail);
      }
    }
  }

  return {
    async *connect(messages, signal) {
      const [first, rest] = await firstAndRest(messages);
      const hello = first?.hello;
      checkHello(hello);
      const { node, session } = await nodes.open(hello);
      void listen(node, session, rest)
        .catch((error: unknown) => log.debug({ nodeId: node.id, err: error }, "a node's stream broke"))
        .finally(() => {
          session.fail(new CasuloError('UNAVAILABLE', 'The stream has ended.'));
          if (node.session === session) node.session = undefined;
        });
      const { installationId } = store;
      yield { welcome: { installationId, idleTimeoutMs: timers.idleTimeoutMs, heartbeatMs: heartbeatMs(timers) } };
      yield* session.outgoing(signal);
    },
  };
}
