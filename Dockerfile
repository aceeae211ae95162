# Two images. Each acts on the workspace that is mounted at /workspace.
#     docker build --target serve --tag shortlist:serve .
#     docker build --target train --tag shortlist:train .
FROM python:3.11-slim-bookworm AS base
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 shortlist && install -d -o shortlist /workspace /cache && chmod 1777 /cache
RUN python3 -m venv /opt/shortlist
ENV PATH=/opt/shortlist/bin:$PATH PIP_NO_CACHE_DIR=1 NUMBA_CACHE_DIR=/cache
COPY constraints.txt requirements-serving.txt /source/
RUN pip install --constraint /source/constraints.txt --requirement /source/requirements-serving.txt
COPY . /source
WORKDIR /workspace
ENTRYPOINT ["shortlist"]

FROM base AS serve
RUN pip install --no-deps /source
USER shortlist
EXPOSE 8000
HEALTHCHECK --start-period=3m CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://localhost:8000/ready')"]
CMD ["serve", "--host", "0.0.0.0"]

FROM base AS train
RUN pip install --constraint /source/constraints.txt "/source[redis]"
USER shortlist
CMD ["train"]
