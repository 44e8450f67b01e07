// What `@e2b/code-interpreter` calls. One of its contexts is a kernel.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { z } from 'zod';
import { CodeServiceDefinition, type Kernel } from '../../shared/api.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import { absolute, type Entry, HOMES } from './entry.js';
import { Refusal, unsupported } from './errors.js';
import { errorLine, type Line, linesOf } from './interpreter-events.js';
import { readJson, sendJson } from './json.js';
import { fields } from './requests.js';

/** The computer's usual kernel, which is always listed. */
const DEFAULT_CONTEXT = 'default';
/** An SDK's timeout for the code starts at the headers. A refusal that comes sooner still gets its status. */
const HEADERS_MS = 100;

const Execution = fields({
  code: z.string(),
  context_id: z.string().nullish(),
  language: z.string().nullish(),
  env_vars: z.record(z.string(), z.string()).nullish(),
});
const NewContext = fields({ language: z.string().nullish(), cwd: z.string().nullish() });

export async function serveInterpreter(
  entry: Entry,
  request: IncomingMessage,
  response: ServerResponse,
  { pathname }: URL,
): Promise<void> {
  const { computerId } = entry;
  const code = entry.api(CodeServiceDefinition);
  const [, contextId = ''] = /^\/contexts\/([^/]+)/.exec(pathname) ?? [];
  switch (`${request.method} ${pathname.replace(/^\/contexts\/[^/]+/, '/contexts/ID')}`) {
    case 'POST /execute':
      return execute(entry, await readJson(request, Execution), response);
    case 'GET /contexts': {
      const { kernels } = await code.listKernels({ computerId });
      const usual = kernels.some(({ id }) => id === '') ? [] : [{ id: '', cwd: HOMES.user }];
      return sendJson(response, [...usual, ...kernels].map(contextOf));
    }
    case 'POST /contexts': {
      const { language, cwd } = await readJson(request, NewContext);
      if (languageOf(language) !== 'python') throw unsupported('a context in any language but Python');
      const kernel = { id: randomUUID(), cwd: absolute({ user: 'user' }, cwd ?? '') };
      await code.startKernel({ computerId, kernelId: kernel.id, cwd: kernel.cwd });
      return sendJson(response, contextOf(kernel));
    }
    case 'POST /contexts/ID/restart': {
      const kernelId = await kernelIdOf(entry, contextId);
      await code.startKernel({ computerId, kernelId, cwd: kernelId ? '' : HOMES.user, restart: true });
      return sendJson(response, null);
    }
    case 'DELETE /contexts/ID':
      await code.stopKernel({ computerId, kernelId: await kernelIdOf(entry, contextId) });
      return sendJson(response, null);
    default:
      throw new Refusal(404, `The code interpreter has no ${request.method} ${quoted(pathname)}.`);
  }
}

async function execute(entry: Entry, given: z.infer<typeof Execution>, response: ServerResponse): Promise<void> {
  const { computerId, turnId, signal } = entry;
  if (given.context_id && given.language) throw new Refusal(400, 'Give a context or a language, and not both.');
  const language = languageOf(given.language);
  if (language !== 'python' && language !== 'bash')
    throw unsupported(`code in ${quoted(language)}`, 'It runs Python and bash. Run other languages as commands.');
  const code = language === 'bash' && given.code.trim() ? `%%bash\n${given.code}` : given.code;
  const kernelId = await kernelIdOf(entry, given.context_id || DEFAULT_CONTEXT);
  const call = { computerId, turnId, kernelId, code, env: given.env_vars ?? {}, cwd: HOMES.user };

  const begin = (): void => {
    if (!response.headersSent)
      response.writeHead(200, { 'content-type': 'application/json', 'x-content-type-options': 'nosniff' });
  };
  const timer = setTimeout(() => (begin(), response.flushHeaders()), HEADERS_MS);
  try {
    for await (const line of linesOf(entry.api(CodeServiceDefinition).runCode(call))) {
      begin();
      if (!response.write(encoded(line))) await once(response, 'drain', { signal });
    }
  } catch (error) {
    if (signal.aborted || !response.headersSent || !(error instanceof CasuloError)) throw error;
    response.write(encoded(errorLine(error.reason, error.message)));
  } finally {
    clearTimeout(timer);
  }
  response.end();
}

/** In ASCII, since the JavaScript SDK breaks a character that spans two reads, and Python's ends a line at U+2028. */
function encoded(line: Line): string {
  const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return `${JSON.stringify(line).replace(/[\x7f-\uffff]/g, escaped)}\n`;
}

async function kernelIdOf(entry: Entry, contextId: string): Promise<string> {
  if (contextId === DEFAULT_CONTEXT) return '';
  const { kernels } = await entry.api(CodeServiceDefinition).listKernels({ computerId: entry.computerId });
  if (kernels.some(({ id }) => id === contextId)) return contextId;
  throw new Refusal(404, `The context ${quoted(contextId)} was not found.`);
}

function contextOf({ id, cwd }: Pick<Kernel, 'id' | 'cwd'>): object {
  return { id: id || DEFAULT_CONTEXT, language: 'python', cwd: cwd || '/workspace' };
}

function languageOf(given: string | null | undefined): string {
  return given?.trim().toLowerCase() || 'python';
}
