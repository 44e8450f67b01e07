export const KIB = 1024;
export const MIB = 1024 * 1024;
export const GIB = 1024 * MIB;

/** In binary units, as the sizes are named: "512 MB", "3.9 GB". */
export function formatMemory(bytes: number): string {
  return bytes >= GIB ? `${Number((bytes / GIB).toFixed(1))} GB` : `${Math.round(bytes / MIB)} MB`;
}
