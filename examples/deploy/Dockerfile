# One image for the server, Celery workers and task pods. From the top of the checkout:
#   docker build -f examples/deploy/Dockerfile -t evflow .
FROM python:3.12-slim

# Add the libraries that your tasks import.
COPY pyproject.toml README.md /source/
COPY evflow /source/evflow
COPY dags /source/dags
COPY examples /source/examples
RUN pip install --no-cache-dir "/source[celery,kubernetes]"

RUN useradd --uid 1000 --create-home evflow && install -d -o evflow /project /data
USER 1000
WORKDIR /project

# Only the server reads these. It sends them to the workers.
ARG DAGS=examples/deploy/dags
COPY --chown=1000 ${DAGS} dags

ENV EVFLOW_HOME=/data/home EVFLOW_HOST=0.0.0.0
EXPOSE 8080
CMD ["evflow", "serve"]
