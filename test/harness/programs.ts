import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { resolve } from 'node:path';
import { until } from './wait.js';

export const CASULO = resolve('dist/cli/main.js');

/** Given extra authorities, Node reads all of its own as it starts, which triples that time. */
const LEFT_OUT = /^(CASULO_|NODE_EXTRA_CA_CERTS$)/;
const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !LEFT_OUT.test(name)));

/** A child process whose output is kept. */
export class Program {
  out = Buffer.alloc(0);
  stderr = '';

  constructor(file, args, { env = {}, cwd } = {}) {
    this.child = spawn(file, args, { env: { ...inherited, ...env }, cwd });
    this.child.stdout.on('data', (data) => (this.out = Buffer.concat([this.out, data])));
    this.child.stderr.on('data', (data) => (this.stderr += data));
    this.child.stdin.on('error', () => {});
    this.closed = once(this.child, 'close').then(([code]) => code);
  }

  get stdout() {
    return this.out.toString();
  }

  get running() {
    return this.child.exitCode === null && this.child.signalCode === null;
  }

  /** The most memory that it has held. */
  get peakBytes() {
    return Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${this.child.pid}/status`, 'utf8'))[1]) * 1024;
  }

  async says(text, timeoutMs) {
    const said = () => (this.stdout + this.stderr).includes(text);
    await until(`a program to say "${text}"`, () => said() || !this.running, timeoutMs).catch(() => {});
    if (!said() && !this.running) await this.closed;
    if (!said()) throw new Error(`it never said "${text}":\n${this.stdout}\n${this.stderr}`);
    return this;
  }

  async finish(input) {
    this.child.stdin.end(input);
    const code = await this.closed;
    return { code, stdout: this.stdout, stderr: this.stderr, out: this.out };
  }

  stop(signal = 'SIGTERM') {
    this.child.kill(signal);
    this.child.kill('SIGCONT');
    return this.closed;
  }
}

/** Returns once all its threads have stopped. On a busy host they may answer calls for a while after the signal. */
export function freeze(child) {
  child.kill('SIGSTOP');
  const tasks = `/proc/${child.pid}/task`;
  const runs = (task) => {
    try {
      return !/^State:\s+[TZX]/m.test(readFileSync(`${tasks}/${task}/status`, 'utf8'));
    } catch {
      return false;
    }
  };
  const pause = new Int32Array(new SharedArrayBuffer(4));
  for (const giveUpAt = performance.now() + 60_000; readdirSync(tasks).some(runs); Atomics.wait(pause, 0, 0, 2))
    if (performance.now() > giveUpAt) throw new Error(`process ${child.pid} does not stop`);
}

export const startCasulo = (args, options) =>
  new Program(process.execPath, [options?.main ?? CASULO, ...args], options);
export const runCasulo = (args, options) => startCasulo(args, options).finish(options?.input);

/** { idleTimeout: '2s' } as command-line flags. */
export function toFlags(settings) {
  const kebab = (name) => name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
  return Object.entries(settings).flatMap(([name, value]) => [`--${kebab(name)}`, String(value)]);
}

/** Below the range that the kernel gives to outgoing connections, so that it stays free while a daemon restarts. */
export async function freePort() {
  for (;;) {
    const port = 20_000 + Math.floor(Math.random() * 10_000);
    const server = createServer().listen(port, '127.0.0.1');
    const free = await once(server, 'listening').then(
      () => true,
      () => false,
    );
    if (free) return new Promise((done) => server.close(() => done(port)));
  }
}

/** Runs a tool to its end, and returns its output. Throws if it fails. */
export async function run(file, args, input) {
  const { code, stdout, stderr } = await new Program(file, args).finish(input);
  if (code !== 0) throw new Error(`${file} ${args.join(' ')} failed: ${stderr.slice(0, 1000)}`);
  return stdout;
}
