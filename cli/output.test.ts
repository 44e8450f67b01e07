import { expect, onTestFinished, test, vi } from 'vitest';
import { sayTable } from './output.js';

test('a long table has one head, and its columns fit the widest cell of any row', () => {
  const write = vi.spyOn(process.stdout, 'write').mockReturnValue(true);
  onTestFinished(() => write.mockRestore());
  const rows = Array.from({ length: 250 }, (_, at) => [at === 240 ? '東京都庁' : 'a', String(at)]);
  sayTable(['NAME', 'N'], rows, { figuresFrom: 1 });
  const lines = write.mock.calls.join('').split('\n');
  expect(lines).toHaveLength(252);
  expect([0, 1, 101, 241].map((at) => lines[at])).toEqual([
    'NAME        N',
    'a           0',
    'a         100',
    '東京都庁  240',
  ]);
});
