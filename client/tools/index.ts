// All that "casulo/tools" exports. It is apart from the client, which would otherwise have to load zod.
import { z } from 'zod';
import { Cause, TurnState } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import type { Casulo } from '../casulo.js';
import { check, checkOptions, is, kind } from '../checks.js';
import type { ConversationRef } from '../network.js';
import { Turn } from '../turn.js';
import { Workspace } from '../workspace.js';
import { COMPUTER_TOOLS } from './all.js';
import { type CheckpointToolName, checkpointTools } from './checkpoints.js';
import { failureOf, type InputSchema, resultOf, schemaOf, type Tool, type ToolResult } from './tool.js';

export type { CheckpointToolName, ToolResult };
export type ToolName = keyof typeof COMPUTER_TOOLS;

type ModelOutput =
  | { type: 'text' | 'error-text'; value: string }
  | {
      type: 'content';
      value: ({ type: 'text'; text: string } | { type: 'image-data'; data: string; mediaType: string })[];
    };

export interface ToolDefinition {
  name: string;
  description: string;
  /** A Zod schema, which is a Standard Schema too. */
  inputSchema: InputSchema;
  /** The same, as JSON Schema. */
  jsonSchema: { type: 'object'; [keyword: string]: unknown };
  /** It changes nothing, so may need no approval. */
  readOnly: boolean;
  /** Checks the input. A failure is a result for the model, with `isError`. It throws only if the turn is over. */
  execute: (input: unknown, options?: { abortSignal?: AbortSignal }) => Promise<ToolResult>;
  /** Vercel's AI SDK calls this, so that a picture reaches the model as a picture. */
  toModelOutput: (call: { output: ToolResult }) => ModelOutput;
}

type Use = (tool: Tool, input: Record<string, unknown>, signal?: AbortSignal) => Promise<ToolResult>;

const isWorkspace = kind('a turn, or casulo.computer(id)', (value) => value instanceof Workspace);
const ENDED_EARLY =
  "This tool's turn has already ended. casulo.turn ends it when the callback returns: await the model there, or, to " +
  'return a stream or a Response, call casulo.streamTurn instead.';

/** The tools of `casulo mcp`, by name, which work in this turn or computer. */
export function toolsFor(computer: Workspace): Record<ToolName, ToolDefinition> {
  check('The argument of toolsFor', computer, isWorkspace);
  let lost = computer instanceof Turn ? computer.explanation?.message : undefined;
  let warned = false;
  return define(COMPUTER_TOOLS, (tool, input, signal) => {
    if (computer instanceof Turn && (computer.endAsked || computer.info.state === TurnState.ENDED)) {
      const { explanation } = computer.info;
      if ((explanation?.cause ?? computer.endAsked) !== Cause.COMPLETED)
        throw new CasuloError('TURN_ENDED', `This tool's turn has ended. ${explanation?.message ?? ''}`.trim());
      // An SDK may show the error to nobody but the model.
      if (!warned) process.emitWarning(ENDED_EARLY);
      warned = true;
      throw new CasuloError('TURN_ENDED', ENDED_EARLY);
    }
    const news = lost;
    lost = undefined;
    return resultOf(() => ('run' in tool ? tool.run(computer, input, signal) : tool.runOutsideTurn(input)), news);
  });
}

/** Those that save the conversation's files and go back to them. Going back is refused while it has a busy turn. */
export function checkpointToolsFor(
  casulo: Casulo,
  conversation: ConversationRef,
): Record<CheckpointToolName, ToolDefinition> {
  checkOptions('checkpointToolsFor', conversation, { agentId: is.text, conversationId: is.text });
  check('conversationId', conversation.conversationId || undefined, is.text);
  const whose = { agentId: conversation.agentId || 'default', conversationId: conversation.conversationId };
  return define(checkpointTools(casulo, whose), (tool, input, signal) =>
    resultOf(async () => {
      if (!('run' in tool)) return tool.runOutsideTurn(input);
      const [found] = (await casulo.api.computers.listComputers({ ...whose, excludeDiscarded: true })).computers;
      if (!found) throw new Error('This conversation has no computer yet.');
      return tool.run(casulo.computer(found.id), input, signal);
    }),
  );
}

/** Tools are bound anew for each turn, and these take milliseconds to make. */
const schemas = new WeakMap<Tool, Pick<ToolDefinition, 'inputSchema' | 'jsonSchema'>>();

function define<Name extends string>(tools: Record<Name, Tool>, use: Use): Record<Name, ToolDefinition> {
  const definitions = Object.entries<Tool>(tools).map(([name, tool]): [string, ToolDefinition] => {
    const inputSchema = schemas.get(tool)?.inputSchema ?? schemaOf(tool);
    const jsonSchema = schemas.get(tool)?.jsonSchema ?? {
      ...z.toJSONSchema(inputSchema, { target: 'draft-7', io: 'input' }),
      type: 'object',
    };
    schemas.set(tool, { inputSchema, jsonSchema });
    const execute: ToolDefinition['execute'] = async (input, options) => {
      const { data, error } = inputSchema.safeParse(input ?? {});
      return error ? failureOf(z.prettifyError(error)) : use(tool, data, options?.abortSignal);
    };
    const { description, readOnly = false } = tool;
    return [
      name,
      { name, description, inputSchema, jsonSchema: structuredClone(jsonSchema), readOnly, execute, toModelOutput },
    ];
  });
  return Object.fromEntries(definitions) as Record<Name, ToolDefinition>;
}

function toModelOutput({ output: { content, isError } }: { output: ToolResult }): ModelOutput {
  const texts = content.flatMap((part) => (part.type === 'text' ? part.text : []));
  if (texts.length === content.length) return { type: isError ? 'error-text' : 'text', value: texts.join('\n') };
  return {
    type: 'content',
    value: content.map((part) =>
      part.type === 'text' ? part : { type: 'image-data', data: part.data, mediaType: part.mimeType },
    ),
  };
}
