import { expect, test } from 'vitest';
import { Agent } from '../../shared/api.js';
import { editAgent } from './edit.js';

const agent = (fields) => Agent.fromPartial({ id: 'a', ...fields });
const current = agent({ size: '1cpu-1gb', locale: 'pt-BR', sharedEnvironment: true, secretEnv: { KEY: 'x' } });

test('without a mask, empty fields reset nothing', () => {
  expect(editAgent(current, agent({ size: '2cpu-4gb' }))).toEqual({ ...current, size: '2cpu-4gb' });
});

test('a mask resets the fields that it names, and leaves the rest alone', () => {
  expect(editAgent(current, agent({ locale: 'en' }), ['size', 'secret_env'])).toEqual({
    ...current,
    size: '',
    secretEnv: {},
  });
  expect(editAgent(current, agent({}), ['*'])).toEqual(agent({}));
});
