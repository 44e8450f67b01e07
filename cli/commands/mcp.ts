import { once } from 'node:events';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import type { RequestHandlerExtra } from '@modelcontextprotocol/sdk/shared/protocol.js';
import type { CallToolResult, ServerNotification, ServerRequest } from '@modelcontextprotocol/sdk/types.js';
import { COMPUTER_TOOLS } from '../../client/tools/all.js';
import { checkpointTools } from '../../client/tools/checkpoints.js';
import { failureOf, resultOf, schemaOf, type Tool } from '../../client/tools/tool.js';
import { systemClock as clock } from '../../shared/clock.js';
import { packageVersion } from '../../shared/package-root.js';
import { showingRetrieval, type TurnFlags, withClient } from '../connect.js';
import { CallOrder } from '../mcp/call-order.js';
import { type Call, Turns } from '../mcp/turns.js';
import { describeRetrieval } from '../retrieval.js';
import { aborted, untilStopped } from '../signals.js';

const PROGRESS_MS = 2000;

/** A client gives up on a call that is silent for long, by default a minute. Returns the function that stops it. */
function reportProgress(
  { _meta, sendNotification }: RequestHandlerExtra<ServerRequest, ServerNotification>,
  call: Call,
  turns: Turns,
): () => void {
  const progressToken = _meta?.progressToken;
  if (progressToken === undefined) return () => undefined;
  const startedAt = clock.monotonic();
  return clock.every(PROGRESS_MS, () => {
    const progress = Math.round((clock.monotonic() - startedAt) / 1000);
    const message = call.retrieval
      ? `Retrieving the computer: ${describeRetrieval(call.retrieval)}`
      : turns.held.length > 0
        ? `Waiting for approval to reach ${turns.held.join(', ')}`
        : `Working for ${progress} s`;
    const params = { progressToken, progress, message };
    sendNotification({ method: 'notifications/progress', params }).catch(() => undefined);
  });
}

/** Each tool call is a turn, so the computer is awake for as long as one takes, and sleeps between them. */
export async function mcp(conversationId: string, flags: TurnFlags): Promise<void> {
  await withClient(flags, async (casulo) => {
    const conversation = { agentId: flags.agent, conversationId };
    await casulo.api.agents.getAgent({ agentId: flags.agent });
    const server = new McpServer({ name: 'casulo', version: packageVersion() });
    const turns = new Turns(casulo, server.server, conversationId, flags);
    const use = (tool: Tool, input: Record<string, unknown>, call: Call): Promise<CallToolResult> => {
      if (!('run' in tool)) return resultOf(() => tool.runOutsideTurn(input));
      return turns
        .run(call, (computer, lost) => resultOf(() => tool.run(computer, input, call.signal), lost))
        .catch(failureOf);
    };
    const calls = new CallOrder();
    const tools = {
      ...COMPUTER_TOOLS,
      ...checkpointTools(casulo, conversation, (restore) => showingRetrieval(casulo, conversation, restore)),
    };
    for (const [name, tool] of Object.entries(tools)) {
      const { description, readOnly: readOnlyHint = false, alone = false } = tool;
      const inputSchema = schemaOf(tool);
      server.registerTool(name, { description, inputSchema, annotations: { readOnlyHint } }, (input, extra) => {
        const call = { signal: extra.signal };
        return calls.run(alone, call.signal, () => use(tool, input, call)).finally(reportProgress(extra, call, turns));
      });
    }
    await server.connect(new StdioServerTransport());
    // A client that has died must not end this process before its turns have ended.
    const broken = new Promise((resolve) => process.stdout.removeAllListeners('error').on('error', resolve));
    await Promise.race([once(process.stdin, 'end'), broken, aborted(untilStopped())]);
    // This cancels the calls, whose commands are then killed and whose turns end.
    await server.close();
    await calls.settled();
    await turns.close();
  });
}
