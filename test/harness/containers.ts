import { until } from './wait.js';

/** Docker may still be removing one for a node agent that has been killed, and then answers 409 until it is gone. */
export function removeAll(docker, containers) {
  const remove = (id) =>
    docker
      .getContainer(id)
      .remove({ force: true })
      .then(
        () => true,
        (error) => error.statusCode === 404 || (error.statusCode === 409 ? false : Promise.reject(error)),
      );
  return Promise.all(containers.map(({ Id }) => until(`the removal of ${Id}`, () => remove(Id))));
}
