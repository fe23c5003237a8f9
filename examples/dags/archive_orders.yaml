# Copy this into dags/. It packs each CSV file that lands in inbox/, and announces that on a dataset.
dag_id: archive_orders
schedule:
  files: inbox/*.csv
default_args:
  retries: 2
  retry_delay: 30s

tasks:
  - task_id: count
    type: python
    python_function: |
      def count(events):
          with open(events[0].extra["path"], "rb") as file:
              return len(file.readlines()) - 1

  - task_id: pack
    type: bash
    bash_command: |
      file={{ events[0].extra.path | quote }}
      mkdir -p output && gzip -c "$file" > "output/$(basename "$file").gz"
      echo "packed {{ ti.xcom_pull('count') }} rows"
    outlets: [archive://orders]

dependencies:
  - upstream: count
    downstream: pack
