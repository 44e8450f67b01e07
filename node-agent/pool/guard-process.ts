import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, existsSync, openSync, statSync } from 'node:fs';
import { systemClock as clock } from '../../shared/clock.js';
import { SetupError } from '../../shared/errors.js';
import type { Log } from '../../shared/log.js';
import { packagePath } from '../../shared/package-root.js';
import { MIB } from '../../shared/units.js';
import { TOOL_ENV } from '../system/tools.js';
import { guardOf, type PoolPlace } from './space.js';

const RESTART_MS = 200;

/** Keeps a guard running on a pool. */
export class GuardProcess {
  private child?: ChildProcess;
  private wanted = true;

  constructor(
    private readonly pool: PoolPlace,
    private readonly leaseFile: string,
    private readonly logPath: string,
    private readonly log: Log,
  ) {}

  /** Resolves once the pool is guarded. A guard from an earlier run does that until the new one replaces it. */
  async start(): Promise<void> {
    if (guardOf(this.pool.folder)) this.spawn().catch(() => this.restart());
    else await this.spawn();
  }

  private async spawn(): Promise<void> {
    const { folder, file } = this.pool;
    // systemd kills all of a service's processes when that stops or fails, unless they have a scope of their own.
    const ownScope = existsSync('/run/systemd/system')
      ? ['systemd-run', '--scope', '--collect', '--quiet', "--description=Casulo's pool guard"]
      : [];
    const guard = [process.execPath, '--max-semi-space-size=1', packagePath('dist/node-agent/pool/guard-main.js')];
    const [program = '', ...words] = [...ownScope, ...guard, folder, this.leaseFile, ...(file ? [file] : [])];
    const output = openSync(
      this.logPath,
      (statSync(this.logPath, { throwIfNoEntry: false })?.size ?? 0) > MIB ? 'w' : 'a',
      0o600,
    );
    const child = spawn(program, words, { cwd: '/', env: TOOL_ENV, detached: true, stdio: ['pipe', 'pipe', output] });
    closeSync(output);
    this.child = child;
    const ended = new Promise<false>((resolve) =>
      child.on('error', () => resolve(false)).on('exit', () => resolve(false)),
    );
    if (!child.stdout || !(await Promise.race([once(child.stdout, 'data'), ended])))
      throw new SetupError(`The pool's guard did not start. ${this.logPath} may say why.`);
    void ended.then(() => this.restart());
  }

  /** Detaches from the guard, which keeps running for as long as a disk is in use. */
  leave(): void {
    this.wanted = false;
    this.child?.stdin?.destroy();
    this.child?.stdout?.destroy();
    this.child?.unref();
  }

  async stop(): Promise<void> {
    this.wanted = false;
    if (this.child?.kill()) await once(this.child, 'exit');
    this.leave();
  }

  private async restart(): Promise<void> {
    if (!this.wanted) return;
    this.log.warn("the pool's guard has died; starting another");
    await this.spawn().catch(() => clock.sleep(RESTART_MS).then(() => void this.restart()));
  }
}
