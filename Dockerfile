FROM python:3.12-slim-trixie

# Chromium is for browser probes, git for git probes, and PostgreSQL's client for `reach backup`.
RUN apt-get update \
    && apt-get install -y --no-install-recommends chromium fonts-noto-cjk git postgresql-client \
    && rm -rf /var/lib/apt/lists/*

COPY requirements.txt /source/
RUN pip install --no-cache-dir -r /source/requirements.txt
COPY . /source
RUN pip install --no-cache-dir --no-deps /source && pip check && rm -rf /source

RUN useradd --uid 1000 reach && install -d -o reach /project
USER reach
WORKDIR /project
ENV REACH_HOME=/project HOME=/tmp FASTEMBED_CACHE_PATH=/project/.reach/models
EXPOSE 8000
ENTRYPOINT ["reach"]
CMD ["serve", "--host", "0.0.0.0"]
