import type { CallToolResult } from '@modelcontextprotocol/sdk/types.js';
import type { z } from 'zod';
import type { Workspace } from '../../client/index.js';

export type Content = CallToolResult['content'];

interface Described<Input> {
  description: string;
  input: Input;
  readOnly?: boolean;
  /** No other call of the connection runs beside it. */
  alone?: boolean;
}

/** It throws to tell the model that it failed. */
export type Tool<Input extends z.ZodRawShape = z.ZodRawShape> = Described<Input> &
  (
    | { run(computer: Workspace, input: z.infer<z.ZodObject<Input>>, signal: AbortSignal): Promise<string | Content> }
    | { runOutsideTurn(input: z.infer<z.ZodObject<Input>>): Promise<string> }
  );

/** Only so that `run` knows the type of its input. */
export const tool = <Input extends z.ZodRawShape>(definition: Tool<Input>): Tool => definition;
