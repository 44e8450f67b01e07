// A scripted model, so that the example needs no key. Export a real one in its place, from any of the SDK's providers.
import { simulateReadableStream } from 'ai';
import { MockLanguageModelV3 } from 'ai/test';

/** @typedef {Parameters<MockLanguageModelV3['doGenerate']>[0]['prompt']} Prompt */
/** @typedef {{ type: 'tool-call', toolCallId: string, toolName: string, input: string }} Call */

const ADD = `import pandas as pd
sales = pd.read_csv('sales.csv')
int(sales.sold.sum())`;
const DRAW = `sales.plot.bar(x='month').figure.savefig('sales.png')`;

const usage = {
  inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 0, text: 0, reasoning: 0 },
};

/** @type {(toolName: string, input: object) => Call} */
const call = (toolName, input) => ({
  type: 'tool-call',
  toolCallId: crypto.randomUUID(),
  toolName,
  input: JSON.stringify(input),
});

/**
 * A tool to call, or the answer.
 * @param {Prompt} prompt
 * @returns {Call | string}
 */
function nextStep(prompt) {
  const outputs = prompt
    .flatMap(({ role, content }) => (role === 'tool' ? content : []))
    .flatMap((part) => (part.type === 'tool-result' ? part.output : []));
  const failure = outputs.find(({ type }) => type === 'error-text');
  if (failure) return `That failed: ${JSON.stringify(failure)}`;
  const [first, second] = outputs;
  const said = second?.type === 'text' ? second.value.trim() : '';
  if (JSON.stringify(prompt[0]).includes('Add up')) {
    if (!first) return call('write_file', { path: 'sales.csv', text: 'month,sold\nJan,3\nFeb,5\nMar,8\n' });
    return second ? `You sold ${said} in all.` : call('run_python', { code: ADD });
  }
  // The variable `sales` is still there from the turn before.
  if (!first) return call('run_python', { code: DRAW });
  if (!second) return call('link_file', { path: 'sales.png' });
  const [picture] =
    first.type === 'content' ? first.value.flatMap((part) => ('mediaType' in part ? part.mediaType : [])) : [];
  return `I looked at the chart (${picture ?? 'no picture'}). Download it at ${said}`;
}

/** @param {Call | string} step */
const ending = (step) => ({
  finishReason: {
    unified: /** @type {'stop' | 'tool-calls'} */ (typeof step === 'string' ? 'stop' : 'tool-calls'),
    raw: undefined,
  },
  usage,
});

export const model = new MockLanguageModelV3({
  doGenerate({ prompt }) {
    const step = nextStep(prompt);
    return Promise.resolve({
      content: [typeof step === 'string' ? { type: 'text', text: step } : step],
      warnings: [],
      ...ending(step),
    });
  },
  doStream({ prompt }) {
    const step = nextStep(prompt);
    const id = 'answer';
    /** @type {Awaited<ReturnType<MockLanguageModelV3['doStream']>>['stream'] extends ReadableStream<infer Part> ? Part[] : never} */
    const chunks = [];
    if (typeof step === 'string') {
      chunks.push({ type: 'text-start', id });
      for (const delta of step.split(/(?= )/)) chunks.push({ type: 'text-delta', id, delta });
      chunks.push({ type: 'text-end', id });
    } else chunks.push(step);
    chunks.push({ type: 'finish', ...ending(step) });
    return Promise.resolve({ stream: simulateReadableStream({ chunks, chunkDelayInMs: 20 }) });
  },
});
