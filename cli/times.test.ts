import { afterEach, expect, test, vi } from 'vitest';
import { moment, month, utc } from './times.js';

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

test.each([
  ['2027-01-31', '2027-01-31T00:00:00.000Z'],
  ['2027-01-31T14:05', '2027-01-31T14:05:00.000Z'],
  ['2027-01-31 14:05:09 UTC', '2027-01-31T14:05:09.000Z'],
  ['2027-01-31t14:05:09.25z', '2027-01-31T14:05:09.250Z'],
  ['2027-01-31T23:00-03:00', '2027-02-01T02:00:00.000Z'],
  ['2027-01-31T05:30+0530', '2027-01-31T00:00:00.000Z'],
  ['2028-02-29T02:00+02', '2028-02-29T00:00:00.000Z'],
])("%j does not depend on the machine's zone", (text, iso) => {
  vi.stubEnv('TZ', 'America/Sao_Paulo');
  expect(moment(text).toISOString()).toBe(iso);
});

test('a duration is that long ago, and never before 1970', () => {
  vi.setSystemTime('2027-01-31T12:00Z');
  expect(['36h', '100y'].map(moment).map(utc)).toEqual(['2027-01-30 00:00:00 UTC', '1970-01-01 00:00:00 UTC']);
});

test.each(['', '7', '2027', '2027-01', '2027-02-29', '2027-01-31T25:00', '01/02/2027', '-1d', 'yesterday'])(
  '%j is no time',
  (text) => expect(() => moment(text)).toThrow('Give a date or a time'),
);

test('a month ends where the next begins', () => {
  expect(month('2027-12')).toEqual({ since: moment('2027-12-01'), until: moment('2028-01-01') });
  for (const text of ['2027-13', '2027-1', '0027-01', '2027-01-01']) expect(() => month(text)).toThrow('2027-01');
});
