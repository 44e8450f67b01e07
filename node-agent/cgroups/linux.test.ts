import { expect, test } from 'vitest';
import { field } from './files.js';
import { parseMembership } from './linux.js';

test('a field is found by its whole name', () => {
  const stat =
    'anon 12\nanon_thp 7\noom_kill_disable 1\nunder_oom 0\noom_kill 3\ntotal_rss_huge 9\ntotal_rss 8589934592\n';
  expect(['anon', 'oom_kill', 'total_rss', 'oom', 'shmem'].map((name) => field(stat, name))).toEqual([
    12, 3, 8589934592, 0, 0,
  ]);
});

test('controllers that share a hierarchy, and paths with colons, are read', () => {
  const paths = parseMembership('4:cpu,cpuacct:/docker/a\n3:memory:/a:b\n0::/system.slice/docker-a.scope\n');
  expect(Object.fromEntries(paths)).toEqual({
    cpu: '/docker/a',
    cpuacct: '/docker/a',
    memory: '/a:b',
    '': '/system.slice/docker-a.scope',
  });
});
