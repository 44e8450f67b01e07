// A snapshot is a named checkpoint, whose name is its id. A template is one of those, or an agent.
import { randomBytes } from 'node:crypto';
import {
  AgentServiceDefinition,
  type Checkpoint,
  CheckpointServiceDefinition as CHECKPOINTS,
} from '../../shared/api.js';
import { CasuloError, hasReason, messageOf, quoted, REASONS } from '../../shared/errors.js';
import { USUAL_TEMPLATES } from '../sandboxes/sandboxes.js';
import { Refusal, unsupported } from './errors.js';
import { SNAPSHOT, SNAPSHOT_QUERY } from './requests.js';
import type { ApiCall, Routes } from './route.js';
import { sandboxOf } from './sandbox-routes.js';

const snapshotOf = ({ name }: Pick<Checkpoint, 'name'>): unknown => ({ snapshotID: name, names: [name] });

/** Undefined if there is no such thing. */
function found<T>(call: Promise<T>): Promise<T | undefined> {
  return call.catch((error: unknown) => {
    if (error instanceof CasuloError && error.code === REASONS.AGENT_NOT_FOUND.valueOf()) return undefined;
    throw error;
  });
}

const checkpointNamed = async ({ api }: ApiCall, name: string): Promise<Checkpoint | undefined> =>
  (await found(api(CHECKPOINTS).getCheckpoint({ name })))?.checkpoint;

const isAgent = async ({ api, id }: ApiCall): Promise<boolean> =>
  USUAL_TEMPLATES.includes(id) || !!(await found(api(AgentServiceDefinition).getAgent({ agentId: id })));

const randomName = (): string => `snapshot-${randomBytes(8).toString('hex')}`;

export const TEMPLATE_ROUTES: Routes = {
  async 'POST /sandboxes/*/snapshots'(call) {
    const name = (await call.body(SNAPSHOT)).name || randomName();
    const [computerId, checkpoints] = [(await sandboxOf(call)).computer?.id, call.api(CHECKPOINTS)];
    if (await found(call.api(AgentServiceDefinition).getAgent({ agentId: name })))
      throw new Refusal(409, `The template ${quoted(name)} is an agent. Give the snapshot another name.`);
    try {
      await checkpoints.createCheckpoint({ computerId, name });
    } catch (error) {
      if (!hasReason(error, 'CHECKPOINT_EXISTS')) throw error;
      // It replaces the earlier one, which goes only once the new files are kept under some name.
      const spare = randomName();
      await checkpoints.createCheckpoint({ computerId, name: spare });
      await checkpoints.deleteCheckpoint({ name }).catch(async (refusal: unknown) => {
        await checkpoints.deleteCheckpoint({ name: spare });
        throw refusal;
      });
      await checkpoints.createCheckpoint({ computerId, name }).catch((refusal: unknown) => {
        throw new Refusal(500, `The snapshot was taken, but is named ${spare}. ${messageOf(refusal)}`);
      });
      await checkpoints.deleteCheckpoint({ name: spare });
    }
    return { status: 201, body: snapshotOf({ name }) };
  },

  async 'GET /snapshots'(call) {
    const { sandboxID: id, name, limit, nextToken } = call.query(SNAPSHOT_QUERY);
    if (name) {
      const checkpoint = await checkpointNamed(call, name);
      return { body: checkpoint && (!id || checkpoint.conversationId === id) ? [snapshotOf(checkpoint)] : [] };
    }
    // A snapshot outlives its sandbox, whose agent is then not known. A page of all of them is filtered instead.
    const source = id ? (await found(sandboxOf({ ...call, id })))?.computer : undefined;
    const page = { agentId: source?.agentId, conversationId: source && id, pageSize: limit, pageToken: nextToken };
    const { checkpoints, nextPageToken } = await call.api(CHECKPOINTS).listCheckpoints(page);
    const body = checkpoints.filter(({ conversationId }) => !id || conversationId === id).map(snapshotOf);
    return { body, nextToken: nextPageToken };
  },

  async 'DELETE /templates/*'(call) {
    if (await checkpointNamed(call, call.id))
      return void (await call.api(CHECKPOINTS).deleteCheckpoint({ name: call.id }));
    if (await isAgent(call)) throw unsupported('deleting an agent as a template', 'Use "casulo agent rm".');
    throw new Refusal(404, `There is no snapshot ${quoted(call.id)}.`);
  },

  async 'GET /templates/aliases/*'(call) {
    if ((await isAgent(call)) || (await checkpointNamed(call, call.id)))
      return { body: { templateID: call.id, public: false } };
    throw new Refusal(404, `There is no template ${quoted(call.id)}.`);
  },
};
