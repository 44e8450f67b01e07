# The layers that the eight images share. `casulo images build` adds each size's labels.
ARG BASE=debian:bookworm-slim
FROM $BASE
USER root

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bash ca-certificates curl file g++ gcc git jq less libc6-dev libstdc++6 make openssh-client procps \
      python3 python3-pip python3-venv ripgrep sudo tini unzip vim wget xz-utils \
 && apt-get clean

RUN DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      chromium fonts-liberation fonts-noto-color-emoji scrot tigervnc-standalone-server xdotool \
 && apt-get clean

# What software takes for granted: time zones, locales, fonts for the world's scripts, headers and small tools.
# Debian 13 keeps older names of zones, such as US/Eastern, in a package of their own.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      tzdata $(apt-cache pkgnames tzdata-legacy) locales-all fonts-noto-cjk fonts-noto-core media-types netbase \
      libffi-dev libssl-dev pkg-config python3-dev zlib1g-dev \
      bzip2 gnupg iproute2 lsb-release lsof patch psmisc rsync zip zstd \
      openbox x11-xkb-utils xclip \
 && apt-get clean

# The code interpreter. Debian's packages ask for 400 MB that running code and drawing never use, such as a debugger.
# So fontTools gets munkres in place of SciPy, and an empty package stands in for the rest. The real ones still install.
RUN mkdir -p /tmp/stand-in/DEBIAN \
 && printf '%s\n' 'Package: casulo-stand-in' 'Version: 1' 'Architecture: all' 'Maintainer: Casulo' \
      'Provides: python3-debugpy (= 99), python3-pil.imagetk (= 99), python3-sympy (= 99), unicode-data (= 99)' \
      'Description: in place of what the code interpreter does not use' >/tmp/stand-in/DEBIAN/control \
 && dpkg-deb --build /tmp/stand-in && dpkg --install /tmp/stand-in.deb \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      python3-munkres python3-ipykernel python3-matplotlib python3-pandas \
      python3-bs4 python3-openpyxl python3-requests python3-tabulate python3-yaml \
 && apt-get clean \
 && rm -rf /tmp/stand-in* /usr/lib/python3/dist-packages/pandas/tests /usr/lib/python3/dist-packages/matplotlib/tests

# The building host's Node, or nothing where that one is a distribution's and cannot run without its packages.
COPY node /opt/node
COPY set-up /tmp/set-up
RUN bash /tmp/set-up && rm /tmp/set-up

ENV LANG=C.UTF-8 BROWSER=/usr/local/bin/xdg-open
WORKDIR /workspace
