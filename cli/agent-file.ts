// Agents as YAML, of which JSON is a part. No message here repeats a secret.
import { isMap, isNode, isScalar, isSeq, type Node } from 'yaml';
import { z } from 'zod';
import { checkText } from '../coordinator/checks.js';
import { editAgent } from '../coordinator/agents/edit.js';
import { Agent, AgentKind } from '../shared/api.js';
import { messageOf, quoted, SetupError } from '../shared/errors.js';
import { isSafeToShow, loosely, readCredentials, readSecrets, text, variables } from './agent-secrets.js';
import { type PlainDocument, readDocuments } from './plain-yaml.js';
import * as values from './values.js';

/** To the API an empty list means the default, which is the opposite of what it looks like. */
const entries = z.array(text).min(1, 'An empty list could mean either. Give none, or internet.');
const lowered = text.trim().toLowerCase();
const count = z
  .string()
  .regex(/^\d+$/, 'Give a whole number.')
  .transform(Number)
  .pipe(z.number().max(2 ** 32 - 1));
const reader = (schema: z.ZodType) => (value: unknown) => schema.parse(value);

/** In the order in which they are checked, since some depend on earlier ones. */
const FIELDS: Record<string, [keyof Agent, (value: unknown, agent: Agent) => unknown]> = {
  id: ['id', (value) => checkText('It', text.parse(value))],
  kind: [
    'kind',
    (value) =>
      ({ chat: AgentKind.CHAT, app: AgentKind.APP })[
        z.enum(['chat', 'app'], 'Give chat or app.').parse(lowered.parse(value).replace(/^agent_kind_/, ''))
      ],
  ],
  size: ['size', reader(lowered)],
  max_size: ['maxSize', reader(lowered)],
  shared_environment: ['sharedEnvironment', reader(z.stringbool('Give true or false.'))],
  locale: ['locale', reader(text)],
  network: ['network', (value) => (Array.isArray(value) ? entries.parse(value) : values.list(text.parse(value)))],
  disk: ['diskBytes', (value) => values.bytes(text.parse(value))],
  max_computers: ['maxComputers', (value) => count.parse(text.trim().parse(value))],
  keep_files: ['keepFiles', reader(lowered)],
  start_command: ['startCommand', reader(text)],
  checkpoints: ['checkpoints', (value) => count.parse(text.trim().parse(value))],
  setup: ['setup', reader(text)],
  checkpoint: ['checkpoint', reader(text)],
  env: ['env', reader(variables)],
  secret_env: ['secretEnv', readSecrets],
  credentials: ['credentials', readCredentials],
};

const holdsSecrets = (field: string): boolean => field === 'secret_env' || field === 'credentials';
const holdsVariables = (key: string): boolean => ['env', 'secretenv', 'credentials'].includes(loosely(key));

const isEmpty = (value: unknown): boolean =>
  !isNode(value) || (isScalar(value) && value.type === 'PLAIN' && /^(|~|null)$/i.test(String(value.value)));

export interface Declared {
  agent: Agent;
  /** Every setting, so that one left out returns to its default. Secrets and credentials stay unless the file has some. */
  updateMask: string[];
  /** As file:line. */
  place: string;
  /** The same, for each field that the file gives. */
  places: Map<string, string>;
}

/** A file holds one agent, a list of them, or several documents. Throws at the first fault, with its line and field. */
export function readAgents(source: string, name: string): Declared[] {
  const found = readDocuments(source, name, holdsVariables).flatMap((document) => {
    const { contents } = document;
    if (!contents || (isScalar(contents) && !contents.value)) return [];
    return (isSeq(contents) ? contents.items : [contents]).map((item) => readAgent(item, document));
  });
  if (found.length === 0) throw new SetupError(`${name} has no agent. Give at least its id, as in "id: coder".`);
  const ids = new Set<string>();
  for (const { agent, place } of found) {
    if (ids.has(agent.id)) throw new SetupError(`${place}: id: ${quoted(agent.id)} is in the file twice.`);
    ids.add(agent.id);
  }
  return found;
}

function readAgent(item: Node, { placeOf, valueOf, isJoined }: PlainDocument): Declared {
  const place = placeOf(item);
  if (!isMap(item)) throw new SetupError(`${place}: An agent is a set of fields, as in "id: coder".`);
  const given = new Map<string, { place: string; value: unknown }>();
  let afterSecrets = false;
  for (const { key, value } of item.items) {
    const [typed, at] = [String(key), isNode(key) ? placeOf(key) : place];
    // The API's names, which `agent get --json` prints, work too.
    const [field] =
      Object.entries(FIELDS).find(([own, [api]]) => [own, api].map(loosely).includes(loosely(typed))) ?? [];
    if (!field) {
      // It may be a line of a secret that has lost its indent.
      const which = afterSecrets ? 'such field' : `field ${quoted(typed)}`;
      throw new SetupError(`${at}: There is no ${which}. Choose from ${Object.keys(FIELDS).join(', ')}.`);
    }
    if (given.has(field)) throw new SetupError(`${at}: ${field}: It is given twice.`);
    const blank = isMap(value) && field !== 'credentials' ? value.items.find((pair) => isEmpty(pair.value)) : undefined;
    if (blank) {
      const name = String(blank.key);
      const which = field !== 'secret_env' || isSafeToShow(name) ? `${field}.${name}: It` : `${field}: An entry`;
      throw new SetupError(
        `${isNode(blank.key) ? placeOf(blank.key) : at}: ${which} has no value. Write "" for an empty one.`,
      );
    }
    afterSecrets ||= holdsSecrets(field);
    if (field === 'network' && isEmpty(value))
      throw new SetupError(`${at}: network: It has no value, which could mean either. Give none, or internet.`);
    if (field === 'setup' && (isSeq(value) || isJoined(value)))
      throw new SetupError(`${at}: setup: For several lines, write "setup: |" and indent the script below it.`);
    if (!isEmpty(value)) given.set(field, { place: at, value });
  }
  if (!given.has('id')) throw new SetupError(`${place}: id: It is missing.`);

  let agent = Agent.fromPartial({});
  for (const [field, [property, read]] of Object.entries(FIELDS)) {
    const entry = given.get(field);
    try {
      if (!entry) continue;
      agent = { ...agent, [property]: read(valueOf(entry.value as Node), agent) };
      // These come last, and may lack values that the coordinator has.
      if (field !== 'credentials') agent = editAgent(undefined, agent, ['*']);
    } catch (error) {
      const [issue] = error instanceof z.ZodError ? error.issues : [];
      throw new SetupError(
        `${entry?.place}: ${[field, ...(issue?.path ?? [])].join('.')}: ${issue?.message ?? messageOf(error)}`,
      );
    }
  }
  const fields = Object.entries(FIELDS).filter(([field]) => !holdsSecrets(field) || given.has(field));
  const places = new Map([...given].map(([field, entry]) => [field, entry.place]));
  return { agent, updateMask: fields.map(([, [property]]) => property), place, places };
}
