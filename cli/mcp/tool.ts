import type { CallToolResult } from '@modelcontextprotocol/sdk/types.js';
import type { z } from 'zod';
import type { Workspace } from '../../client/index.js';

export type Content = CallToolResult['content'];

export interface Tool<Input extends z.ZodRawShape = z.ZodRawShape> {
  description: string;
  input: Input;
  readOnly?: boolean;
  /** It throws to tell the model that it failed. */
  run(computer: Workspace, input: z.infer<z.ZodObject<Input>>, signal: AbortSignal): Promise<string | Content>;
}

/** Only so that `run` knows the type of its input. */
export const tool = <Input extends z.ZodRawShape>(definition: Tool<Input>): Tool => definition;
