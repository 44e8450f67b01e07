import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readFileSync, statfsSync } from 'node:fs';
import { test } from 'node:test';
import { docker } from '../../harness/cluster.js';

const CGROUP2_MAGIC = 0x63677270;

// It runs first, and whatever the filter. On any other machine the rest would prove nothing.
export let machineIsRight = false;
test("the machine has cgroup v2, AppArmor and swap, and Docker has its systemd driver and containerd's store", async () => {
  assert.equal(readFileSync('/proc/1/comm', 'utf8'), 'systemd\n');
  assert.equal(statfsSync('/sys/fs/cgroup').type, CGROUP2_MAGIC);
  const { CgroupVersion, CgroupDriver, Driver, SecurityOptions } = await docker.info();
  assert.deepEqual([CgroupVersion, CgroupDriver, Driver], ['2', 'systemd', 'overlayfs']);
  assert.ok(SecurityOptions.includes('name=apparmor'));
  assert.match(execFileSync('swapon', { encoding: 'utf8' }), /^\/dev\/vdc /m);
  machineIsRight = true;
});
