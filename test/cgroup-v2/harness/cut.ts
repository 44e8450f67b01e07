// What the boots before and after the power cut agree on.
export const CUT_DATA_DIR = '/var/lib/power-cut';
export const ACKNOWLEDGED = 'acknowledged';
export const contentsOf = (number) => `${number} `.repeat(1000 * number + 1);
