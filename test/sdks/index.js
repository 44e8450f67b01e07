// The release of E2B's SDK that runs on the tests' own Node.
export * from 'e2b-2.45';
