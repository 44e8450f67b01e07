import { expect, test, vi } from 'vitest';
import { Answer, Question } from '../shared/api.js';
import { Asker, merged } from './questions.js';

const question = (host, answer = Answer.UNSPECIFIED) => Question.fromPartial({ host, answer });

test('a late reply hides neither a question nor its answer', () => {
  const known = [question('a.test', Answer.ALLOW_TURN), question('b.test')];
  expect(merged(known, [question('a.test')])).toEqual(known);
  const newer = [question('a.test', Answer.REFUSE), question('b.test'), question('c.test')];
  expect(merged(known, newer)).toEqual(newer);
});

test('a resume offers again what was left unanswered, but not what is still being decided', async () => {
  const decide = vi.fn(({ host }) => (host === 'slow.test' ? new Promise(() => {}) : Promise.resolve()));
  const asker = new Asker({}, decide, vi.fn());
  const questions = [question('slow.test'), question('left.test'), question('done.test', Answer.REFUSE)];
  asker.offer(questions);
  await new Promise(setImmediate);
  asker.offer(questions);
  asker.startOver();
  asker.offer(questions);
  expect(decide.mock.calls.map(([{ host }]) => host)).toEqual(['slow.test', 'left.test', 'left.test']);
});
