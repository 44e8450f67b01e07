import { randomBytes } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, rmdirSync, writeFileSync } from 'node:fs';
import { docker } from './cluster.js';
import { run } from './programs.js';

const ROOT = '/sys/fs/cgroup';

/** A cgroup with little memory, to put computers under in place of a full host. */
export async function limitedParent(bytes) {
  const name = `casulotest${randomBytes(4).toString('hex')}`;
  const { CgroupDriver, CgroupVersion } = await docker.info();
  if (CgroupDriver === 'systemd') {
    const slice = `${name}.slice`;
    await run('systemctl', ['set-property', '--runtime', slice, `MemoryMax=${bytes}`, 'MemorySwapMax=0']);
    return { name: slice, remove: () => run('systemctl', ['stop', slice]) };
  }
  const [folder, limits] =
    CgroupVersion === '1'
      ? [`${ROOT}/memory/${name}`, { 'memory.limit_in_bytes': bytes, 'memory.memsw.limit_in_bytes': bytes }]
      : [`${ROOT}/${name}`, { 'memory.max': bytes, 'memory.swap.max': 0 }];
  mkdirSync(folder);
  for (const [file, value] of Object.entries(limits)) writeFileSync(`${folder}/${file}`, `${value}`);
  const remove = () => {
    for (const each of ['.', ...readdirSync(ROOT)])
      if (existsSync(`${ROOT}/${each}/${name}`)) rmdirSync(`${ROOT}/${each}/${name}`);
  };
  return { name: `/${name}`, remove };
}
