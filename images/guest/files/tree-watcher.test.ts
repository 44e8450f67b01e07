import {
  appendFileSync,
  chmodSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join, relative } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import fc from 'fast-check';
import { afterAll, expect, test } from 'vitest';
import { ChangeKind } from '../../../shared/api.js';
import { until } from '../../../test/harness/wait.js';
import { TreeWatcher } from './tree-watcher.js';

const scratch = mkdtempSync(join(tmpdir(), 'casulo-test-'));
afterAll(() => rmSync(scratch, { recursive: true }));

async function watching(root, recursive) {
  const seen = [];
  const watcher = new TreeWatcher(root, {
    recursive,
    ignores: () => false,
    onChange: ({ kind, path, moved, permissionsOnly }) =>
      seen.push([kind, relative(root, path), ...(moved ? ['moved'] : []), ...(permissionsOnly ? ['permissions'] : [])]),
    onFailure: (error) => seen.push(['failure', error]),
  });
  await watcher.start();
  return { seen, watcher };
}

const STEPS = {
  write: (path) => writeFileSync(path, 'x'),
  folder: (path) => mkdirSync(path, { recursive: true }),
  remove: (path) => rmSync(path, { recursive: true }),
  remake: (path) => [STEPS.remove(path), STEPS.folder(path)],
  move: renameSync,
};

test('the changes add up to what the folder holds', async () => {
  const paths = fc.constantFrom('a', 'b', 'a/a', 'a/b', 'b/a', 'a/a/a');
  const steps = fc.array(fc.tuple(fc.constantFrom(...Object.keys(STEPS)), paths, paths), { minLength: 3 });
  const property = fc.asyncProperty(fc.array(steps, { minLength: 3, maxLength: 3 }), async (bursts) => {
    const root = mkdtempSync(join(scratch, 'case-'));
    const { seen, watcher } = await watching(root, true);
    const told = new Set();
    const agrees = () => {
      for (const [kind, path] of seen.splice(0)) {
        expect(told.has(path), `${kind} ${path}`).toBe(kind !== ChangeKind.CREATED);
        told[kind === ChangeKind.REMOVED ? 'delete' : 'add'](path);
      }
      return isDeepStrictEqual(told, new Set(readdirSync(root, { recursive: true })));
    };
    for (const burst of bursts) {
      for (const [step, path, target] of burst) {
        try {
          STEPS[step](join(root, path), join(root, target));
        } catch (error) {
          expect(error.code).toMatch(/^E(NOENT|NOTDIR|ISDIR|EXIST|NOTEMPTY|INVAL)$/);
        }
      }
      await until('the changes', agrees);
    }
    watcher.close();
  });
  await fc.assert(property, { numRuns: 15, endOnFailure: true });
});

test('a folder that goes while it is being looked at again is still reported', async () => {
  const root = join(scratch, 'brief');
  mkdirSync(root);
  const { seen, watcher } = await watching(root, false);
  const enter = watcher.enter.bind(watcher);
  watcher.enter = (folder) => (rmSync(root, { recursive: true }), enter(folder));
  writeFileSync(join(root, 'brief'), '');
  await until('the removal', () => seen.some(([kind, path]) => kind === ChangeKind.REMOVED && path === ''));
  expect(seen.at(-1)).toEqual([ChangeKind.REMOVED, '']);
  watcher.close();
});

test('a move and a change of mode are told apart from other changes', async () => {
  const root = mkdtempSync(join(scratch, 'fine-'));
  for (const name of ['a', 'b', 'c']) writeFileSync(join(root, name), name);
  const { seen, watcher } = await watching(root, false);
  renameSync(join(root, 'a'), join(root, 'd'));
  chmodSync(join(root, 'b'), 0o700);
  renameSync(join(root, 'c'), join(scratch, 'outside'));
  writeFileSync(join(root, 'e'), '');
  await until('the changes', () => seen.length >= 5);
  expect(seen).toEqual([
    [ChangeKind.REMOVED, 'a', 'moved'],
    [ChangeKind.CREATED, 'd', 'moved'],
    [ChangeKind.MODIFIED, 'b', 'permissions'],
    [ChangeKind.REMOVED, 'c'],
    [ChangeKind.CREATED, 'e'],
  ]);
  watcher.close();
});

test('without recursive only its own entries count, and it tells of its own removal', async () => {
  const root = join(scratch, 'flat');
  mkdirSync(join(root, 'below'), { recursive: true });
  writeFileSync(join(root, 'flat'), 'named as its folder');
  const { seen, watcher } = await watching(root, false);
  writeFileSync(join(root, 'below/unseen'), '');
  appendFileSync(join(root, 'flat'), '!');
  await until('the change', () => seen.length > 0);
  expect(seen.splice(0)).toEqual([[ChangeKind.MODIFIED, 'flat']]);
  rmSync(root, { recursive: true });
  await until('the removal', () => seen.length >= 3);
  expect(seen.sort()).toEqual(['', 'below', 'flat'].map((path) => [ChangeKind.REMOVED, path]));
  watcher.close();
});
