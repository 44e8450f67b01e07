// An agent on Vercel's AI SDK, with a computer. It answers once whole, and once as a stream.
import { generateText, stepCountIs, streamText } from 'ai';
import { Casulo } from 'casulo';
import { toolsFor } from 'casulo/tools';
import { model } from './model.js';

const casulo = new Casulo();
const conversationId = process.argv[2] ?? 'ai-sdk-example';
const stopWhen = stepCountIs(10);

// The turn ends when the callback's promise is settled.
const { text } = await casulo.turn(conversationId, (turn) =>
  generateText({ model, tools: toolsFor(turn), stopWhen, prompt: 'Add up the sales.' }),
);
console.log(text);

// This callback returns at once. The turn stays busy until the stream is finished, has failed or is abandoned.
const answer = await casulo.streamTurn(conversationId, (turn) =>
  streamText({ model, tools: toolsFor(turn), stopWhen, prompt: 'Now draw them.' }),
);
// In a web server: return answer.toUIMessageStreamResponse().
for await (const words of answer.textStream) process.stdout.write(words);
console.log();

casulo.close();
