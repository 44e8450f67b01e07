import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import { systemClock as clock } from '../../shared/clock.js';
import { SetupError } from '../../shared/errors.js';
import type { Log } from '../../shared/log.js';
import { packagePath } from '../../shared/package-root.js';
import { openLog } from '../system/files.js';
import { inOwnScope, TOOL_ENV } from '../system/tools.js';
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
    const guard = [process.execPath, '--max-semi-space-size=1', packagePath('dist/node-agent/pool/guard-main.js')];
    const command = [...guard, folder, this.leaseFile, ...(file ? [file] : [])];
    const [program = '', ...words] = inOwnScope("Casulo's pool guard", command);
    const output = openLog(this.logPath);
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
