import fc from 'fast-check';

// The same cases on every run. SEED=123 tries others.
fc.configureGlobal({ seed: Number(process.env.SEED ?? 1) });
