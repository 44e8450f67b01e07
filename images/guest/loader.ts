// Starts the guest from V8's code cache, since compiling it would take as long as the rest of its boot. V8 ignores a
// cache that another version has made, so each node agent makes its own, with `--make-cache`.
import { readFileSync, writeFileSync } from 'node:fs';
import Module from 'node:module';
import { join } from 'node:path';
import { Script } from 'node:vm';

const [filename, cache] = [join(__dirname, 'code.cjs'), join(__dirname, 'code.cache')];
const making = process.argv[2] === '--make-cache';
const source = Module.wrap(readFileSync(filename, 'utf8'));
const script = new Script(source, { filename, cachedData: making ? undefined : readFileSync(cache) });
const guest = { exports: {} as typeof import('./main.js') };
(script.runInThisContext() as (...scope: unknown[]) => void)(guest.exports, require, guest, filename, __dirname);
// After the run, so that the cache has every function which loading calls.
if (making) writeFileSync(cache, script.createCachedData());
else guest.exports.start();
