import { defineConfig } from 'eslint/config';
import root from '../eslint.config.js';

// The examples run with no build step, so their types are in comments, which tsc checks and these two rules cannot see.
export default defineConfig(root, {
  rules: { '@typescript-eslint/explicit-function-return-type': 'off', 'no-undef': 'off' },
});
