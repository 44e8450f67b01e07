import { z } from 'zod';
import { hasReason, messageOf, quoted } from '../../shared/errors.js';
import type { Workspace } from '../workspace.js';

/** As in MCP. A picture's `data` is in base64. */
export type Content = ({ type: 'text'; text: string } | { type: 'image'; mimeType: string; data: string })[];

// An interface would not fit where an SDK asks for any object with named fields.
export type ToolResult = { content: Content; isError?: boolean };

type Answer = string | Content | ToolResult;

interface Described<Input> {
  description: string;
  input: Input;
  readOnly?: boolean;
  /** No other call of an MCP connection runs beside it. */
  alone?: boolean;
}

/** It throws to tell the model that it failed. */
export type Tool<Input extends z.ZodRawShape = z.ZodRawShape> = Described<Input> &
  (
    | { run(computer: Workspace, input: z.infer<z.ZodObject<Input>>, signal?: AbortSignal): Promise<Answer> }
    | { runOutsideTurn(input: z.infer<z.ZodObject<Input>>): Promise<string> }
  );

export type InputSchema = z.ZodObject<z.ZodRawShape, z.core.$strict>;

/** Only so that `run` knows the type of its input. */
export const tool = <Input extends z.ZodRawShape>(definition: Tool<Input>): Tool => definition;

export const text = (words: string): Content => [{ type: 'text', text: words }];

/** A misspelt argument must not pass for one that was left out. */
export function schemaOf({ input }: Tool): InputSchema {
  const known = Object.keys(input).join(', ') || 'none';
  return z.strictObject(input, {
    error: (issue) =>
      issue.code === 'unrecognized_keys'
        ? `There is no argument ${issue.keys.map((key) => quoted(key)).join(' or ')}. This tool takes ${known}.`
        : undefined,
  });
}

/** Whether to give up work is for a person to decide, so no tool does it. */
export function failureOf(error: unknown): ToolResult {
  const words = hasReason(error, 'UNSAVED_WORK')
    ? `No tool works until the computer's host is back, or the user accepts a loss. Tell the user this:\n\n${error.message}`
    : messageOf(error);
  return { isError: true, content: text(words) };
}

/** A tool that fails is a result for the model, and no failure of the turn. */
export async function resultOf(run: () => Promise<Answer>, lost?: string): Promise<ToolResult> {
  let answer: Answer;
  try {
    answer = await run();
  } catch (error) {
    answer = failureOf(error);
  }
  const result =
    typeof answer === 'string' ? { content: text(answer) } : Array.isArray(answer) ? { content: answer } : answer;
  return lost ? { ...result, content: [...text(`Since the last call: ${lost}`), ...result.content] } : result;
}
