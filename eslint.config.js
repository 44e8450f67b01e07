import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

/** Imports point one way: each part, and the parts that it must not import. */
const FORBIDDEN = {
  shared: ['cli', 'client', 'coordinator', 'node-agent', 'images'],
  viewer: ['cli', 'client', 'coordinator', 'node-agent', 'images'],
  console: ['cli', 'client', 'coordinator', 'node-agent', 'images'],
  images: ['cli', 'client', 'coordinator', 'node-agent'],
  client: ['cli', 'coordinator', 'node-agent', 'images'],
  coordinator: ['cli', 'client', 'node-agent', 'images'],
  'node-agent': ['cli', 'client', 'coordinator'],
};

export default defineConfig(
  { ignores: ['dist', 'dist.new', 'shared/generated'] },
  js.configs.recommended,
  ts.configs.recommendedTypeChecked,
  {
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/switch-exhaustiveness-check': ['error', { considerDefaultExhaustiveForUnions: true }],
      '@typescript-eslint/no-non-null-assertion': 'error',
    },
  },
  Object.entries(FORBIDDEN).map(([part, others]) => ({
    files: [`${part}/**`],
    rules: {
      'no-restricted-imports': [
        'error',
        { patterns: [{ regex: `^(\\.\\./)+(${others.join('|')})/`, message: `${part} must not import this part.` }] },
      ],
    },
  })),
  {
    files: ['**/*.test.ts', 'test/**', 'bench/**', '*.js'],
    extends: [ts.configs.disableTypeChecked],
    rules: { '@typescript-eslint/explicit-function-return-type': 'off', 'no-undef': 'off' },
  },
);
