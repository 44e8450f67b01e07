import { generateText, simulateReadableStream, stepCountIs, streamText } from 'ai';
import { MockLanguageModelV3 } from 'ai/test';
import { Cause, TurnState } from 'casulo';
import { checkpointToolsFor, toolsFor } from 'casulo/tools';
import { describe, expect, test } from 'vitest';
import { useCluster } from './harness/use-cluster.js';
import { refusal } from './harness/wait.js';

let cluster, casulo;
useCluster({ signalTimeout: '10s' }, async (started) => {
  ({ casulo } = cluster = started);
  await cluster.api.agents.putAgent({ agent: { id: 'shared', size: '1cpu-512mb', sharedEnvironment: true } });
});

/** They share one computer. */
const conversation = () => ({ agentId: 'shared', conversationId: crypto.randomUUID() });
const said = ({ content, isError }) => `${isError ? 'ERROR ' : ''}${content.map(({ text }) => text).join('\n')}`;
const causeOf = async (turn) => (await cluster.api.turns.getTurn({ turnId: turn.id })).turn.explanation?.cause;
const finish = (unified) => ({ finishReason: { unified }, usage: { inputTokens: {}, outputTokens: {} } });
const callOf = (command) => ({
  type: 'tool-call',
  toolCallId: 'one',
  toolName: 'run_command',
  input: JSON.stringify({ command }),
});

/** It runs the command, and then says what that gave, or fails. */
function modelThatRuns(command, failure) {
  return new MockLanguageModelV3({
    async doStream({ prompt }) {
      const output = prompt.find(({ role }) => role === 'tool')?.content[0].output;
      if (output && failure) throw failure;
      const chunks = output
        ? [
            { type: 'text-start', id: 't' },
            { type: 'text-delta', id: 't', delta: output.value },
            { type: 'text-end', id: 't' },
            { type: 'finish', ...finish('stop') },
          ]
        : [callOf(command), { type: 'finish', ...finish('tool-calls') }];
      return { stream: simulateReadableStream({ chunks }) };
    },
  });
}

async function stream(method, model, { options, project = (result) => result, about = conversation() } = {}) {
  let turn;
  const result = await casulo[method](about, (begun) =>
    project(
      streamText({
        model,
        tools: toolsFor((turn = begun)),
        stopWhen: stepCountIs(3),
        prompt: 'Go.',
        onError() {},
        ...options,
      }),
    ),
  );
  return { turn, result };
}

const UNTIL_KILLED = 'sleep 600';

describe.concurrent('a turn that streams', () => {
  test.each(['streamTurn', 'turn'])('%s runs the tools, and the next turn can begin at once', async (method) => {
    const about = conversation();
    const { turn, result } = await stream(method, modelThatRuns('echo olá'), { about });
    expect(await result.text).toBe('olá\n');
    const next = await stream(method, modelThatRuns('echo again'), { about });
    expect(await next.result.toUIMessageStreamResponse().text()).toContain('"delta":"again\\n"');
    expect([turn, next.turn].map(({ info }) => info.explanation?.cause)).toEqual([Cause.COMPLETED, Cause.COMPLETED]);
  });

  test('a model that nobody reads runs to its end', async () => {
    const { turn } = await stream('streamTurn', modelThatRuns('echo done >unread'));
    expect((await turn.ended()).explanation.cause).toBe(Cause.COMPLETED);
    expect(await turn.readFile('unread', 'utf8')).toBe('done\n');
  });

  test('a model that fails fails the turn', async () => {
    const { turn, result } = await stream('streamTurn', modelThatRuns('true', new Error('overloaded')));
    await result.consumeStream();
    expect(await causeOf(turn)).toBe(Cause.FAILED);
  });

  test("a reader that leaves cancels the turn, and so does the model's signal", async () => {
    const left = await stream('streamTurn', modelThatRuns(UNTIL_KILLED));
    const body = left.result.toUIMessageStreamResponse().body.getReader();
    await body.read();
    await body.cancel();
    expect((await left.turn.ended()).explanation.cause).toBe(Cause.CANCELLED);

    const stop = new AbortController();
    const { turn, result } = await stream('streamTurn', modelThatRuns(UNTIL_KILLED), {
      options: { abortSignal: stop.signal },
    });
    for await (const { type } of result.fullStream) if (type === 'tool-call') stop.abort();
    expect(await causeOf(turn)).toBe(Cause.CANCELLED);
  });

  test('a Response keeps the turn with streamTurn, and without it the tools say what to do', async () => {
    const project = (result) => result.toTextStreamResponse({ status: 201, headers: { 'x-own': 'kept' } });
    const { turn, result } = await stream('streamTurn', modelThatRuns('echo olá'), { project });
    expect([result.status, result.headers.get('x-own'), await result.text()]).toEqual([201, 'kept', 'olá\n']);
    expect(await causeOf(turn)).toBe(Cause.COMPLETED);

    const trapped = await stream('turn', modelThatRuns('echo olá'), { project });
    expect(await trapped.result.text()).toMatch(/already ended.*casulo\.streamTurn/);
  });

  test("any other stream ends the turn by its own end, its error, its reader's leaving, or being left unread", async () => {
    async function open(work) {
      let turn;
      const pieces = await casulo.streamTurn(conversation(), (begun) => work((turn = begun)));
      return { turn, reader: pieces.getReader() };
    }
    async function* twice(turn, second = async () => (await turn.exec('echo two')).stdout) {
      yield 'one';
      yield await second();
    }
    const [whole, failing, left, unread] = await Promise.all([
      open(twice),
      open((turn) => twice(turn, () => Promise.reject(new Error('broken')))),
      open((turn) => twice(turn, () => turn.exec(UNTIL_KILLED))),
      open(twice),
    ]);
    await Promise.all([whole, failing, left].map(({ reader }) => reader.read()));
    const waiting = left.reader.read();
    await Promise.all([
      expect(failing.reader.read()).rejects.toThrow('broken'),
      left.reader.cancel(),
      waiting,
      (async () =>
        expect([(await whole.reader.read()).value, (await whole.reader.read()).done]).toEqual(['two\n', true]))(),
    ]);
    expect(await Promise.all([whole, failing, left].map(({ turn }) => causeOf(turn)))).toEqual([
      Cause.COMPLETED,
      Cause.FAILED,
      Cause.CANCELLED,
    ]);
    expect((await unread.turn.ended()).explanation.cause).toBe(Cause.CANCELLED);
    await expect(unread.reader.read()).rejects.toThrow('Nobody read the stream');
  });

  test('a turn that its stream paused stays open, and goes on as a stream', async () => {
    const pieces = await casulo.streamTurn(conversation(), async function* (turn) {
      yield (await turn.pause('approval')).id;
    });
    let turnId, turn;
    for await (turnId of pieces);
    expect((await cluster.api.turns.getTurn({ turnId })).turn.state).toBe(TurnState.WAITING);
    const resumed = await casulo.streamResume(turnId, {}, async function* (same) {
      yield (await (turn = same).exec('printf on')).stdout;
    });
    for await (const text of resumed) expect(text).toBe('on');
    expect(await causeOf(turn)).toBe(Cause.COMPLETED);
  });

  test('a callback that returns no stream is refused, and leaves no turn open', async () => {
    let turn;
    const { message } = await refusal(casulo.streamTurn(conversation(), (begun) => (turn = begun).id));
    expect([message, await causeOf(turn)]).toEqual([expect.stringContaining('must return a stream'), Cause.FAILED]);
  });
});

test('a definition needs no SDK: it has a JSON Schema, checks its input, and returns a failure as a result', async () => {
  await casulo.turn(conversation(), async (turn) => {
    const { run_command } = toolsFor(turn);
    expect(run_command.jsonSchema).toMatchObject({
      type: 'object',
      required: ['command'],
      additionalProperties: false,
    });
    expect(said(await run_command.execute({ command: 'pwd' }))).toBe('/workspace\n');
    expect(said(await run_command.execute({ command: 'pwd', workdir: '/' }))).toMatch(/^ERROR .*workdir.*cwd/);
    const model = new MockLanguageModelV3({
      doGenerate: { content: [callOf('echo no; exit 3')], ...finish('tool-calls'), warnings: [] },
    });
    await generateText({ model, tools: { run_command }, stopWhen: stepCountIs(2), prompt: 'Go.' });
    expect(model.doGenerateCalls[1].prompt.at(-1).content[0].output).toEqual({
      type: 'error-text',
      value: expect.stringMatching(/^no\n.*3/s),
    });
  });
});

test('the checkpoint tools save in a turn, and go back between turns', async () => {
  const about = cluster.conversation();
  const { save_checkpoint, restore_checkpoint } = checkpointToolsFor(casulo, about);
  await casulo.turn(about, async (turn) => {
    await turn.writeFile('plan', 'first');
    await save_checkpoint.execute({ name: 'early' });
    await turn.writeFile('plan', 'second');
    expect(said(await restore_checkpoint.execute({ name: 'early' }))).toMatch(/^ERROR .*turn/);
  });
  await restore_checkpoint.execute({ name: 'early' });
  const read = await casulo.turn(about, (turn) => toolsFor(turn).read_file.execute({ path: 'plan' }));
  expect(said(read)).toMatch(/^Since the last call: .*\nfirst$/);
});
