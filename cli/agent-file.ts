// Agents as YAML, of which JSON is a part. Every value is read as text, so `VERSION: 1.10` and `network: no` stay as typed.
import { isMap, isNode, isScalar, isSeq, LineCounter, type Node, parseAllDocuments, visit } from 'yaml';
import { z } from 'zod';
import { checkText } from '../coordinator/api/checks.js';
import { editAgent } from '../coordinator/agents/edit.js';
import { Agent, AgentKind } from '../shared/api.js';
import { messageOf, quoted, SetupError } from '../shared/errors.js';
import * as values from './values.js';

const text = z.string('Give one value.');
const variables = z.record(z.string(), text, 'Give NAME: value, one to a line.');
/** To the API an empty list means the default, which is the opposite of what it looks like. */
const ranges = z.array(text).min(1, 'An empty list could mean either. Give none, or internet.');
const lowered = text.trim().toLowerCase();
const reader = (schema: z.ZodType) => (value: unknown) => schema.parse(value);

function secrets(value: unknown): unknown {
  const read = (name: string): string => {
    if (process.env[name] === undefined) throw new Error(`The variable ${quoted(name)} is not set here.`);
    return process.env[name];
  };
  return Array.isArray(value)
    ? Object.fromEntries(
        z
          .array(text)
          .parse(value)
          .map((name) => [name, read(name)]),
      )
    : variables.parse(value);
}

/** In the order in which they are checked, since some depend on earlier ones. */
const FIELDS: Record<string, [keyof Agent, (value: unknown) => unknown]> = {
  id: ['id', (value) => checkText('It', text.parse(value))],
  kind: [
    'kind',
    (value) =>
      ({ chat: AgentKind.CHAT, app: AgentKind.APP })[
        lowered.pipe(z.enum(['chat', 'app'], 'Give chat or app.')).parse(value)
      ],
  ],
  size: ['size', reader(lowered)],
  max_size: ['maxSize', reader(lowered)],
  shared_environment: ['sharedEnvironment', reader(z.stringbool('Give true or false.'))],
  locale: ['locale', reader(text)],
  network: ['network', (value) => (Array.isArray(value) ? ranges.parse(value) : values.list(text.parse(value)))],
  disk: ['diskBytes', (value) => values.bytes(text.parse(value))],
  max_computers: ['maxComputers', (value) => values.wholeNumber(text.parse(value))],
  start_command: ['startCommand', reader(text)],
  env: ['env', reader(variables)],
  secret_env: ['secretEnv', secrets],
};

const loosely = (name: string): string => name.toLowerCase().replace(/[-_]/g, '');

const isEmpty = (value: unknown): boolean =>
  !isNode(value) || (isScalar(value) && value.type === 'PLAIN' && /^(|~|null)$/i.test(String(value.value)));

export interface Declared {
  agent: Agent;
  /** Every setting, so that one left out returns to its default. Secrets stay unless the file has some. */
  updateMask: string[];
  /** As file:line. */
  place: string;
  /** The same, for each field that the file gives. */
  places: Map<string, string>;
}

/** A file holds one agent, a list of them, or several documents. Throws at the first fault, with its line and field. */
export function readAgents(source: string, name: string): Declared[] {
  const lines = new LineCounter();
  const placeOf = (offset = 0): string => `${name}:${lines.linePos(offset).line}`;
  const found = parseAllDocuments(source, { schema: 'failsafe', lineCounter: lines, prettyErrors: false }).flatMap(
    (document) => {
      const [error] = [...document.errors, ...document.warnings];
      if (error) throw new SetupError(`${placeOf(error.pos[0])}: This is not plain YAML or JSON. ${error.message}.`);
      visit(document, {
        Scalar(_, { type, value, range }) {
          if (type === 'PLAIN' && /^[“‘].*[”’]$/.test(String(value)))
            throw new SetupError(`${placeOf(range?.[0])}: Curly quotes would be part of the value. Use straight ones.`);
        },
      });
      const { contents } = document;
      if (!contents || (isScalar(contents) && !contents.value)) return [];
      const items = isSeq(contents) ? contents.items : [contents];
      return items.map((item) =>
        readAgent(
          item,
          (node) => placeOf(node.range?.[0]),
          (node) => node.toJS(document),
        ),
      );
    },
  );
  if (found.length === 0) throw new SetupError(`${name} has no agent. Give at least its id, as in "id: coder".`);
  const ids = new Set<string>();
  for (const { agent, place } of found) {
    if (ids.has(agent.id)) throw new SetupError(`${place}: id: ${quoted(agent.id)} is in the file twice.`);
    ids.add(agent.id);
  }
  return found;
}

function readAgent(item: Node, placeOf: (node: Node) => string, valueOf: (node: Node) => unknown): Declared {
  const place = placeOf(item);
  if (!isMap(item)) throw new SetupError(`${place}: An agent is a set of fields, as in "id: coder".`);
  const given = new Map<string, { place: string; value: unknown }>();
  for (const { key, value } of item.items) {
    const [typed, at] = [String(key), isNode(key) ? placeOf(key) : place];
    const field = Object.keys(FIELDS).find((each) => loosely(each) === loosely(typed));
    if (!field)
      throw new SetupError(`${at}: There is no field ${quoted(typed)}. Choose from ${Object.keys(FIELDS).join(', ')}.`);
    if (given.has(field)) throw new SetupError(`${at}: ${field}: It is given twice.`);
    const blank = isMap(value) ? value.items.find((pair) => isEmpty(pair.value)) : undefined;
    if (blank)
      throw new SetupError(
        `${isNode(blank.key) ? placeOf(blank.key) : at}: ${field}.${String(blank.key)}: It has no value. Write "" for an empty one.`,
      );
    if (field === 'network' && isEmpty(value))
      throw new SetupError(`${at}: network: It has no value, which could mean either. Give none, or internet.`);
    if (!isEmpty(value)) given.set(field, { place: at, value });
  }
  if (!given.has('id')) throw new SetupError(`${place}: id: It is missing.`);

  let agent = Agent.fromPartial({});
  for (const [field, [property, read]] of Object.entries(FIELDS)) {
    const entry = given.get(field);
    try {
      if (entry) agent = editAgent(undefined, { ...agent, [property]: read(valueOf(entry.value as Node)) }, ['*']);
    } catch (error) {
      const [issue] = error instanceof z.ZodError ? error.issues : [];
      throw new SetupError(
        `${entry?.place}: ${[field, ...(issue?.path ?? [])].join('.')}: ${issue?.message ?? messageOf(error)}`,
      );
    }
  }
  const fields = Object.entries(FIELDS).filter(([field]) => field !== 'secret_env' || given.has(field));
  const places = new Map([...given].map(([field, entry]) => [field, entry.place]));
  return { agent, updateMask: fields.map(([, [property]]) => property), place, places };
}
