import { expect, test } from 'vitest';
import { nodeAgentUnit } from './unit.js';

test("a folder's name stays one word of the unit, with nothing in it expanded", () => {
  const unit = nodeAgentUnit({
    command: ['/bin/casulo', '/a b/"%h"$HOME\\\nx', ';'],
    env: { DOCKER_HOST: 'unix:///$ 5%' },
  });
  expect(unit).toContain('ExecStart=/bin/casulo "/a b/\\u0022%%h\\u0022$$HOME\\u005c\\u000ax" ";"\n');
  expect(unit).toContain('Environment="DOCKER_HOST=unix:///$ 5%%"\n');
});
