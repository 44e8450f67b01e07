import { LIMITS } from '../shared/limits.js';

type List<Page> = (request: { pageSize: number; pageToken: string }) => Promise<Page>;

/** Each page of a list, asked for only once the one before has been used. */
export async function* eachPage<Page extends { nextPageToken: string }>(
  list: List<Page>,
  pageSize: number = LIMITS.pageSize,
): AsyncGenerator<Page> {
  let pageToken = '';
  do {
    const page = await list({ pageSize, pageToken });
    pageToken = page.nextPageToken;
    yield page;
  } while (pageToken);
}

export async function allPages<Page extends { nextPageToken: string }>(list: List<Page>): Promise<Page[]> {
  const pages: Page[] = [];
  for await (const page of eachPage(list)) pages.push(page);
  return pages;
}
