/** Entries of `network` that stand for several names. */
export const HOST_SETS: ReadonlyMap<string, readonly string[]> = new Map([
  ['npm', ['registry.npmjs.org', 'registry.yarnpkg.com', 'repo.yarnpkg.com']],
  ['pypi', ['pypi.org', 'files.pythonhosted.org']],
  ['debian', ['deb.debian.org', 'security.debian.org']],
  [
    'github',
    [
      ...['github.com', 'github.com:22', 'api.github.com', 'codeload.github.com', 'uploads.github.com'],
      ...['*.githubusercontent.com', 'github.githubassets.com'],
    ],
  ],
  ['crates', ['crates.io', 'index.crates.io', 'static.crates.io']],
  ['rubygems', ['rubygems.org', 'index.rubygems.org']],
  ['maven', ['repo.maven.apache.org', 'repo1.maven.org']],
]);
