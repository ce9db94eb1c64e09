// Count words, in the form that scripts for Hadoop on Azure had.
// Run: tidemill run examples/wordcount.js books/ -o out/counts

var map = function (key, value, context) {
  var words = value.split(/[^a-zA-Z]/);
  for (var i = 0; i < words.length; i++) {
    if (words[i] !== "") {
      context.write(words[i].toLowerCase(), 1);
    }
  }
};

var reduce = function (key, values, context) {
  var sum = 0;
  while (values.hasNext()) {
    sum += parseInt(values.next());
  }
  context.write(key, sum);
};

var main = function (factory) {
  var job = factory.createJob("word count", "map", "reduce");
  job.setCombiner("reduce");
  job.waitForCompletion(true);
};
